# A rollout slow enough to watch, and to unplug the board with the blue LED in the middle of.
#
#   kubectl apply -f examples/rolling-update.yaml
#   kubectl set image deployment/rolling hello=quorumpi/hello:v2
#   kubectl set image deployment/rolling hello=quorumpi/hello:broken   # stalls; v2 goes on serving
#   kubectl rollout undo deployment/rolling
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rolling
spec:
  replicas: 4
  minReadySeconds: 3 # A new pod must stay ready this long before an old one goes.
  progressDeadlineSeconds: 30 # Then `kubectl rollout status` gives up. Nothing is undone for you.
  strategy:
    rollingUpdate:
      maxSurge: 1 # At most five pods,
      maxUnavailable: 0 # and never fewer than four that serve.
  selector:
    matchLabels: {app: rolling}
  template:
    metadata:
      labels: {app: rolling}
    spec:
      containers:
        - name: hello
          image: quorumpi/hello:v1
          readinessProbe:
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 1
