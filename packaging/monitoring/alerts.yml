# Prometheus rules for `shakedown serve`. The alerts on hosts and devices read the fleet's state, so
# they last until the fault is cleared, whatever other runs do.
groups:
  - name: shakedown-fleet
    rules:
      - alert: ShakedownHostBad
        expr: max without (state) (shakedown_host_state{state="BAD"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} is bad. Run `shakedown fleet {{ $labels.host }}`."
      - alert: ShakedownHostSuspect
        expr: max without (state) (shakedown_host_state{state="SUSPECT"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has been suspect for an hour."
      - alert: ShakedownRepeatOffender
        expr: shakedown_host_repeat_offender == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} fails again and again."
      - alert: ShakedownWorkerGone
        # A host that only ever took part through `run --coordinator` has no worker to lose.
        expr: |
          shakedown_host_workers == 0
            and shakedown_host_last_check_timestamp_seconds > 0
            unless ignoring (state) shakedown_host_state{state=~"BAD|IN_REPAIR"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has no worker, so nothing checks it."
      - alert: ShakedownDeviceDeclining
        expr: shakedown_device_declining == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.host }} is getting steadily slower."
      - alert: ShakedownUncorrectedEccErrors
        expr: |
          shakedown_device_errors{counter="ecc_uncorrected"}
            > min_over_time(shakedown_device_errors{counter="ecc_uncorrected"}[1d])
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.host }} has new uncorrected ECC errors."

  - name: shakedown-service
    rules:
      - alert: ShakedownDown
        expr: absent(shakedown_database_writable)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus gets no metrics from Shakedown, so its other alerts are silent.
      - alert: ShakedownDatabaseNotWritable
        expr: shakedown_database_writable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Shakedown cannot save its runs.
      - alert: ShakedownHandoffWithheld
        expr: count without (host, state) (shakedown_host_handoff{state="WITHHELD"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Bad hosts that --max-out keeps in {{ $labels.target }}: {{ $value }}."
      - alert: ShakedownHandoffFailing
        expr: max without (state) (shakedown_host_handoff{state="FAILED"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Shakedown cannot tell {{ $labels.target }} about {{ $labels.host }}."
      - alert: ShakedownGoodHostStillOut
        expr: |
          max without (state) (shakedown_host_handoff{state="TAKEN_OUT"}) == 1
            and ignoring (state, target) shakedown_host_state{state=~"GOOD|SUSPECT"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} is no longer bad, but is still out of {{ $labels.target }}."
      - alert: ShakedownBurnInPaused
        expr: shakedown_burn_in_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The burn-in {{ $labels.run }} has been paused for 15 minutes."
