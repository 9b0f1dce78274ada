# For p5.48xlarge. Put in the number of adapters that your nodes have.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../acceptance
components:
  - ../../components/efa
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
                    vpc.amazonaws.com/efa: 32
