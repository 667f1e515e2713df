# Two pods, whatever happens to them. Delete one, or take one out of the set, and another comes.
#
#   kubectl apply -f examples/replica-set.yaml
#   kubectl label pod POD track=canary
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: greeter
spec:
  replicas: 2
  selector:
    matchExpressions:
      - {key: app, operator: In, values: [greeter]}
      - {key: track, operator: NotIn, values: [canary]} # Also true of a pod with no such label.
  template:
    metadata:
      labels: {app: greeter}
    spec:
      containers:
        - name: hello
          image: quorumpi/hello:v1
