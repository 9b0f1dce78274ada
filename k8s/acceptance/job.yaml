apiVersion: batch/v1
kind: Job
metadata:
  name: shakedown
spec:
  completionMode: Indexed
  # The number of nodes. SHAKEDOWN_RANKS and SHAKEDOWN_EXPECT_GPUS go with it.
  completions: 2
  parallelism: 2
  activeDeadlineSeconds: 3600
  # No pod runs twice. With backoffLimit: 0, one lost pod would also end the others' test.
  backoffLimitPerIndex: 0
  podFailurePolicy:
    rules:
      # Rule 0 is FAIL, and rule 1 bad input. Any other failure leaves failed indexes.
      - action: FailJob
        onExitCodes: {containerName: shakedown, operator: In, values: [1]}
      - action: FailJob
        onExitCodes: {containerName: shakedown, operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shakedown
        app.kubernetes.io/component: rank
    spec:
      restartPolicy: Never
      subdomain: shakedown-ranks
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: shakedown
                  app.kubernetes.io/component: rank
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
        # New and repaired nodes are cordoned until they have passed.
        - key: node.kubernetes.io/unschedulable
          operator: Exists
          effect: NoSchedule
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: shakedown
          image: shakedown:0.1.0
          command: [shakedown]
          args: [run, acceptance]
          env:
            - name: JOB_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            # Random, and the same in all pods of this Job and of no other.
            - name: SHAKEDOWN_TOKEN
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - name: SHAKEDOWN_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: SHAKEDOWN_RANKS
              value: "2"
            - name: SHAKEDOWN_EXPECT_GPUS
              value: "16"
            - name: SHAKEDOWN_RENDEZVOUS
              value: $(JOB_NAME)-0.shakedown-ranks:7472
            - name: SHAKEDOWN_JOIN_TIMEOUT
              value: 10m
            - name: SHAKEDOWN_OUT
              value: /reports/$(JOB_NAME)
            - name: SHAKEDOWN_SUMMARY_FILE
              value: /dev/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: "8"
              memory: 32Gi
            limits:
              nvidia.com/gpu: 8
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: shm
              mountPath: /dev/shm
            - name: reports
              mountPath: /reports
      volumes:
        - name: shm
          emptyDir:
            medium: Memory
            sizeLimit: 8Gi
        - name: reports
          persistentVolumeClaim:
            claimName: shakedown-reports
