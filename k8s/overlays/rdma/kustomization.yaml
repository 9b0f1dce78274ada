# InfiniBand or RoCE, through a device plug-in. Put in your cluster's name for the resource.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../acceptance
components:
  - ../../components/rdma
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
                resources:
                  limits:
                    rdma/rdma_shared_device_a: 1
