# Holds the reports' volume for ten minutes, for `kubectl cp` and `kubectl exec`.
apiVersion: v1
kind: Pod
metadata:
  name: shakedown-reader
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: reader
      image: shakedown:0.1.0
      command: [sleep, "600"]
      env:
        - name: NVIDIA_VISIBLE_DEVICES
          value: void
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: reports
          mountPath: /reports
          readOnly: true
  volumes:
    - name: reports
      persistentVolumeClaim:
        claimName: shakedown-reports
