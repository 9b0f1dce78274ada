apiVersion: v1
kind: ServiceAccount
metadata:
  name: shakedown-coordinator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shakedown-cordon
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shakedown-cordon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: shakedown-cordon
subjects:
  # The kustomization's `namespace` supplies this account's.
  - kind: ServiceAccount
    name: shakedown-coordinator
