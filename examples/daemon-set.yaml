# One pod on every board. Add a board, and it gets one too.
#
#   kubectl apply -f examples/daemon-set.yaml
#   kubectl get pods --selector app=everywhere -o wide
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: everywhere
spec:
  selector:
    matchLabels: {app: everywhere}
  template:
    metadata:
      labels: {app: everywhere}
    spec:
      tolerations: # Without this, only the workers get one.
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
        - name: hello
          image: quorumpi/hello:v1
