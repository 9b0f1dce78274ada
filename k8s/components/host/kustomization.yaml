# Lets the workers read the node's own port counters and its kernel's log. Only a privileged
# container may open /dev/kmsg, and on most nodes only as root.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Job}
    patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: shakedown
      spec:
        template:
          spec:
            securityContext:
              runAsNonRoot: false
              runAsUser: 0
            containers:
              - name: shakedown
                # A later run, which is not root, must be able to replace the report.
                command: [sh, -c, 'umask 002 && exec shakedown "$@"', shakedown]
                env:
                  - name: SHAKEDOWN_HOST_ROOT
                    value: /host
                securityContext:
                  $patch: replace
                  privileged: true
                volumeMounts:
                  - {name: sys, mountPath: /host/sys, readOnly: true}
                  - {name: kmsg, mountPath: /host/dev/kmsg, readOnly: true}
            volumes:
              - name: sys
                hostPath: {path: /sys, type: Directory}
              - name: kmsg
                hostPath: {path: /dev/kmsg, type: CharDevice}
  # An MPIJob's ranks are never root, so they get the counters only.
  - target: {kind: MPIJob}
    patch: |
      - op: add
        path: /spec/mpiReplicaSpecs/Worker/template/spec/volumes/-
        value: {name: sys, hostPath: {path: /sys, type: Directory}}
      - op: add
        path: /spec/mpiReplicaSpecs/Worker/template/spec/containers/0/volumeMounts/-
        value: {name: sys, mountPath: /host/sys, readOnly: true}
      - op: add
        path: /spec/mpiReplicaSpecs/Launcher/template/spec/containers/0/env/-
        value: {name: SHAKEDOWN_HOST_ROOT, value: /host}
