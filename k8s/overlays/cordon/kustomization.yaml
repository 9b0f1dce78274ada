apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# A ClusterRoleBinding must name its account's namespace, so `kubectl --namespace` cannot change it.
namespace: default
resources:
  - ../../coordinator
components:
  - ../../components/cordon
