# The coordinator judges the Job's run and keeps its report, so no volume has to be shared.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../acceptance
  - ../../coordinator
patches:
  - patch: |
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: shakedown-reports
      $patch: delete
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: shakedown
      spec:
        template:
          spec:
            containers:
              - name: shakedown
                env:
                  - name: SHAKEDOWN_COORDINATOR
                    value: shakedown-coordinator:7470
                  - name: SHAKEDOWN_TOKEN
                    valueFrom:
                      fieldRef: null
                      secretKeyRef:
                        name: shakedown-token
                        key: token
            volumes:
              - name: reports
                persistentVolumeClaim: null
                emptyDir: {}
