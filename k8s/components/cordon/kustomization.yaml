# Lets the coordinator cordon bad nodes, and uncordon them when they pass.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - access.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: shakedown-coordinator
      spec:
        template:
          spec:
            serviceAccountName: shakedown-coordinator
            automountServiceAccountToken: true
            containers:
              - name: coordinator
                env:
                  - name: SHAKEDOWN_KUBERNETES_CORDON
                    value: "1"
