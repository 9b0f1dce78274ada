apiVersion: apps/v1
kind: Deployment
metadata:
  name: shakedown-coordinator
spec:
  # One process holds the database.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: shakedown
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shakedown
        app.kubernetes.io/component: coordinator
    spec:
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
        - name: coordinator
          image: shakedown:0.1.0
          command: [shakedown]
          args:
            - serve
            - --listen=0.0.0.0:7470
            - --web=0.0.0.0:7471
            - --db=/history/runs.db
          env:
            - name: SHAKEDOWN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: shakedown-token
                  key: token
            # NVIDIA's images ask for every GPU of the node.
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
          ports:
            - name: grpc
              containerPort: 7470
            - name: web
              containerPort: 7471
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 5
          # A restart interrupts the runs, so this one is patient.
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: history
              mountPath: /history
      volumes:
        - name: history
          persistentVolumeClaim:
            claimName: shakedown-history
