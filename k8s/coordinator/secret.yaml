# It has no data here, so that there is no default token and applying it again changes none. The
# coordinator starts once the key `token` is set; docs/kubernetes.md has the command.
apiVersion: v1
kind: Secret
metadata:
  name: shakedown-token
type: Opaque
