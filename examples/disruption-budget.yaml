# A drain may take only one of hello.yaml's pods at a time. A pulled plug does not ask.
#
#   kubectl apply -f examples/hello.yaml -f examples/disruption-budget.yaml
#   kubectl drain worker1 --ignore-daemonsets
#   kubectl uncordon worker1
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hello
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: hello}
