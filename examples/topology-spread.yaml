# Replicas kept even across the boards that can take them.
#
#   kubectl apply -f examples/topology-spread.yaml
#   kubectl get pods --selector app=even -o wide
apiVersion: apps/v1
kind: Deployment
metadata:
  name: even
spec:
  replicas: 4
  selector:
    matchLabels: {app: even}
  template:
    metadata:
      labels: {app: even}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor # Or the tainted boards count as empty, and block the rest.
          labelSelector:
            matchLabels: {app: even}
      containers:
        - name: hello
          image: quorumpi/hello:v1
