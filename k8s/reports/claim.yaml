# Only rank 0 writes here, but all pods of a Job have one template, and so all mount it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shakedown-reports
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
