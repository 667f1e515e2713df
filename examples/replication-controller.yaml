# The ReplicaSet's forerunner. Delete it so that its pods stay, and replica-set.yaml adopts them.
#
#   kubectl apply -f examples/replication-controller.yaml
#   kubectl delete replicationcontroller veteran --cascade=orphan
#   kubectl apply -f examples/replica-set.yaml
apiVersion: v1
kind: ReplicationController
metadata:
  name: veteran
spec:
  replicas: 2
  selector: # Only labels that must be equal.
    app: greeter
  template:
    metadata:
      labels: {app: greeter}
    spec:
      containers:
        - name: hello
          image: quorumpi/hello:v1
