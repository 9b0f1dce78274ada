# With the node's port counters and kernel log. The pods are privileged.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../acceptance
components:
  - ../../components/host
