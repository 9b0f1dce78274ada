apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: shakedown
spec:
  # The domain follows the pods, and holds none back for the others.
  numNodes: 0
  channel:
    resourceClaimTemplate:
      name: shakedown-imex
