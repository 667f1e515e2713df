# db-0 and then db-1. Unplug one's board, and it is not replaced: it may still be running, and there
# must never be two of it. Once you know that the board is off, say so:
#
#   kubectl apply -f examples/stateful-set.yaml
#   kubectl taint node BOARD node.kubernetes.io/out-of-service=off:NoExecute
#   kubectl taint node BOARD node.kubernetes.io/out-of-service-   # when it is back
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: hello
          image: quorumpi/hello:v1
