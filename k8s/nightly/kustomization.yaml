apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # Or an overlay of it.
  - ../acceptance
  - cronjob.yaml
replacements:
  - source: {kind: Job, fieldPath: spec}
    targets:
      - select: {kind: CronJob}
        fieldPaths: [spec.jobTemplate.spec]
  # Nobody watches this run, so it leaves cordoned nodes alone. Kustomize cannot remove a toleration
  # by its key, so that one gets a key that no taint has.
  - source: {kind: CronJob, fieldPath: metadata.name}
    targets:
      - select: {kind: CronJob}
        fieldPaths:
          - spec.jobTemplate.spec.template.spec.tolerations.[key=node.kubernetes.io/unschedulable].key
        options: {create: true}
patches:
  # The Job itself is left out of the result.
  - target: {kind: Job}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {config.kubernetes.io/local-config: "true"}
