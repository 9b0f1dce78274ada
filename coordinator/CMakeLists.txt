shakedown_library(diagnosis
  SOURCES diagnosis/coverage.cc diagnosis/errors.cc diagnosis/failures.cc diagnosis/findings.cc
          diagnosis/gradients.cc diagnosis/groups.cc diagnosis/hangs.cc diagnosis/hardware.cc
          diagnosis/health.cc diagnosis/losses.cc diagnosis/merge.cc diagnosis/preflight.cc
          diagnosis/replays.cc diagnosis/round.cc diagnosis/schedule.cc diagnosis/stragglers.cc
          diagnosis/sums.cc diagnosis/verdict.cc diagnosis/versions.cc diagnosis/vote.cc
          diagnosis/xid.cc
  LINKS workload_model)

shakedown_library(control
  SOURCES control/experiments.cc control/fleet.cc control/hub.cc control/inquiry.cc
          control/ledger.cc control/run.cc control/trial.cc control/trial_ending.cc
          control/trial_state.cc control/trials.cc control/workload_run.cc
  LINKS diagnosis service workload_files)

shakedown_library(report
  SOURCES report/json.cc report/output_directory.cc report/progress.cc report/summary.cc
  LINKS diagnosis)
