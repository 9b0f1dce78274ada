# To try it out on kind, minikube or k3s: three pods, which may share a node, and no GPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../acceptance
patches:
  - patch: |
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: shakedown-reports
      spec:
        accessModes: [ReadWriteOnce]
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: shakedown
      spec:
        completions: 3
        parallelism: 3
        template:
          spec:
            affinity:
              podAntiAffinity:
                requiredDuringSchedulingIgnoredDuringExecution: null
                preferredDuringSchedulingIgnoredDuringExecution:
                  - weight: 100
                    podAffinityTerm:
                      topologyKey: kubernetes.io/hostname
                      labelSelector:
                        matchLabels:
                          app.kubernetes.io/name: shakedown
                          app.kubernetes.io/component: rank
            containers:
              - name: shakedown
                args: [run, quick, --backend=cpu]
                env:
                  - name: SHAKEDOWN_RANKS
                    value: "3"
                  - name: SHAKEDOWN_EXPECT_GPUS
                    $patch: delete
                  - name: NVIDIA_VISIBLE_DEVICES
                    value: void
                resources:
                  requests:
                    cpu: 250m
                    memory: 256Mi
                  limits: null
