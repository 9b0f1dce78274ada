apiVersion: batch/v1
kind: CronJob
metadata:
  name: shakedown-nightly
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 14
  jobTemplate:
    # The kustomization puts the acceptance Job's here.
    spec: {}
