# NVLink between hosts, as in a GB200 rack. NCCL needs an IMEX channel, from NVIDIA's DRA driver.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - domain.yaml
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
            resourceClaims:
              - name: imex
                resourceClaimTemplateName: shakedown-imex
            containers:
              - name: shakedown
                resources:
                  claims:
                    - name: imex
  - target: {kind: MPIJob}
    patch: |
      - op: add
        path: /spec/mpiReplicaSpecs/Worker/template/spec/resourceClaims
        value: [{name: imex, resourceClaimTemplateName: shakedown-imex}]
      - op: add
        path: /spec/mpiReplicaSpecs/Worker/template/spec/containers/0/resources/claims
        value: [{name: imex}]
