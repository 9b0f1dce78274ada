# InfiniBand or RoCE, through a device plug-in. Put in your cluster's name for the resource.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../acceptance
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
                  # NCCL would otherwise fall back to sockets, and leave the fabric untested.
                  - name: NCCL_NET
                    value: IB
                resources:
                  limits:
                    rdma/rdma_shared_device_a: 1
                # Only root gets an added capability. For any other user, the container runtime
                # itself needs LimitMEMLOCK=infinity.
                securityContext:
                  capabilities:
                    add: [IPC_LOCK]
