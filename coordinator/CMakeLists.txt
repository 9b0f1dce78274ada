shakedown_library(diagnosis
  SOURCES diagnosis/coverage.cc diagnosis/failures.cc diagnosis/findings.cc diagnosis/gradients.cc
          diagnosis/round.cc diagnosis/schedule.cc diagnosis/sums.cc diagnosis/verdict.cc
          diagnosis/vote.cc
  LINKS workload_model)

shakedown_library(control
  SOURCES control/fleet.cc control/hub.cc control/run.cc control/trial.cc control/trial_state.cc
  LINKS diagnosis service workload_files)

shakedown_library(report
  SOURCES report/json.cc report/output_directory.cc report/progress.cc report/summary.cc
  LINKS diagnosis)
