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
patches:
  # The Job itself is left out of the result.
  - target: {kind: Job}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {config.kubernetes.io/local-config: "true"}
