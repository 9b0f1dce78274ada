# Gives each pod the name JOB-INDEX.shakedown-ranks.
apiVersion: v1
kind: Service
metadata:
  name: shakedown-ranks
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: shakedown
    app.kubernetes.io/component: rank
  ports:
    - name: rendezvous
      port: 7472
