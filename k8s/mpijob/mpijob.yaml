apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: shakedown-mpi
spec:
  mpiImplementation: OpenMPI
  slotsPerWorker: 1
  sshAuthMountPath: /home/shakedown/.ssh
  launcherCreationPolicy: WaitForWorkersReady
  # By default the operator runs a failed test again, and the workers keep their GPUs.
  runPolicy:
    backoffLimit: 0
    cleanPodPolicy: Running
    activeDeadlineSeconds: 3600
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          tolerations:
            - key: nvidia.com/gpu
              operator: Exists
              effect: NoSchedule
            - key: node.kubernetes.io/unschedulable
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
            - name: launcher
              image: shakedown:0.1.0
              # Rank 0 is on a worker, so its summary comes here by way of the volume.
              command:
                - sh
                - -c
                - |
                  out=$SHAKEDOWN_OUT
                  rm -f $out/summary.txt
                  # The ranks get these of the launcher's variables.
                  shared=`env | sed -En 's/^((SHAKEDOWN|NCCL|FI)_\w+)=.*/-x \1/p'`
                  mpirun --bind-to none $shared shakedown run --summary-file $out/summary.txt "$@"
                  code=$?
                  ls $out >/dev/null && cat $out/summary.txt >/dev/termination-log
                  exit $code
                - launcher
              args: [acceptance, --expect-gpus, "16"]
              env:
                - name: SHAKEDOWN_OUT
                  value: /reports/shakedown-mpi
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests:
                  cpu: 100m
                  memory: 256Mi
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: reports
                  mountPath: /reports
          volumes:
            - name: reports
              persistentVolumeClaim:
                claimName: shakedown-reports
    Worker:
      # The number of nodes. --expect-gpus goes with it.
      replicas: 2
      restartPolicy: Never
      template:
        metadata:
          labels:
            app.kubernetes.io/name: shakedown
            app.kubernetes.io/component: rank
        spec:
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels:
                      app.kubernetes.io/name: shakedown
                      app.kubernetes.io/component: rank
          tolerations:
            - key: nvidia.com/gpu
              operator: Exists
              effect: NoSchedule
            - key: node.kubernetes.io/unschedulable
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
            - name: worker
              image: shakedown:0.1.0
              # An SSH session inherits none of the container's variables.
              command: [/usr/sbin/sshd, -De, -f, /etc/shakedown/sshd_config]
              args:
                - -o
                - SetEnv SHAKEDOWN_NODE_NAME=$(NODE_NAME) LD_LIBRARY_PATH=/usr/local/nvidia/lib64
              env:
                - name: NODE_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: spec.nodeName
              readinessProbe:
                tcpSocket:
                  port: 2222
              resources:
                requests:
                  cpu: "8"
                  memory: 32Gi
                limits:
                  nvidia.com/gpu: 8
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - name: shm
                  mountPath: /dev/shm
                - name: reports
                  mountPath: /reports
          volumes:
            - name: shm
              emptyDir:
                medium: Memory
                sizeLimit: 8Gi
            - name: reports
              persistentVolumeClaim:
                claimName: shakedown-reports
