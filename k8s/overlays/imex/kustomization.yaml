# Two nodes of a GB200 rack, with four GPUs each.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../acceptance
components:
  - ../../components/imex
patches:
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
                  - name: SHAKEDOWN_EXPECT_GPUS
                    value: "8"
                resources:
                  limits:
                    nvidia.com/gpu: 4
