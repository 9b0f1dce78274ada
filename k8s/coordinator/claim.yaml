# SQLite needs working locks, so choose a block device rather than NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shakedown-history
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
