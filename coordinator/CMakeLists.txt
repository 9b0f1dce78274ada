shakedown_library(diagnosis
  SOURCES diagnosis/batch_search.cc diagnosis/causes.cc diagnosis/conditions.cc
          diagnosis/coverage.cc diagnosis/errors.cc diagnosis/failures.cc diagnosis/findings.cc
          diagnosis/gradients.cc diagnosis/groups.cc diagnosis/hangs.cc diagnosis/hardware.cc
          diagnosis/health.cc diagnosis/links.cc diagnosis/losses.cc diagnosis/memory_shares.cc
          diagnosis/merge.cc diagnosis/meter.cc diagnosis/mismatches.cc diagnosis/notebook.cc
          diagnosis/preflight.cc diagnosis/remedies.cc diagnosis/replays.cc diagnosis/round.cc
          diagnosis/schedule.cc diagnosis/shortfalls.cc diagnosis/stragglers.cc diagnosis/sums.cc
          diagnosis/sweeps.cc diagnosis/verdict.cc diagnosis/versions.cc diagnosis/vote.cc
          diagnosis/workarounds.cc diagnosis/xid.cc
  LINKS workload_model)

shakedown_library(repro
  SOURCES repro/python_model.cc repro/python_script.cc repro/reductions.cc repro/reproducer.cc
          repro/shrinker.cc
  LINKS diagnosis workload_files)

shakedown_library(control
  SOURCES control/experiments.cc control/fleet.cc control/hub.cc control/inquiry.cc
          control/investigation.cc control/laboratory.cc control/ledger.cc control/run.cc
          control/self_test.cc control/speed_checks.cc control/tailoring.cc
          control/trial.cc control/trial_ending.cc control/trial_state.cc control/trials.cc
          control/workload_run.cc
  LINKS repro service)

shakedown_library(report
  SOURCES report/finding_text.cc report/json.cc report/output_directory.cc report/progress.cc
          report/summary.cc
  LINKS diagnosis)
