apiVersion: v1
kind: Service
metadata:
  name: shakedown-coordinator
spec:
  selector:
    app.kubernetes.io/name: shakedown
    app.kubernetes.io/component: coordinator
  ports:
    - name: grpc
      port: 7470
      targetPort: grpc
    - name: web
      port: 7471
      targetPort: web
