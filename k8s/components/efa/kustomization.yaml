# AWS's Elastic Fabric Adapter, with the image of `docker build --target efa`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: shakedown
    newTag: 0.1.0-efa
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
            containers:
              - name: shakedown
                env:
                  - name: NCCL_NET_PLUGIN
                    value: ofi
                  # Libfabric would otherwise fall back to TCP.
                  - name: FI_PROVIDER
                    value: efa
                  # The pod asks for no huge pages.
                  - name: FI_EFA_USE_HUGE_PAGE
                    value: "0"
  - target: {kind: MPIJob}
    patch: |
      - op: add
        path: /spec/mpiReplicaSpecs/Launcher/template/spec/containers/0/env/-
        value: {name: NCCL_NET_PLUGIN, value: ofi}
      - op: add
        path: /spec/mpiReplicaSpecs/Launcher/template/spec/containers/0/env/-
        value: {name: FI_PROVIDER, value: efa}
      - op: add
        path: /spec/mpiReplicaSpecs/Launcher/template/spec/containers/0/env/-
        value: {name: FI_EFA_USE_HUGE_PAGE, value: "0"}
