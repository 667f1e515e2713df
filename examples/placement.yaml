# Three replicas that refuse to share a board. With two workers the third waits, and says why.
#
#   kubectl apply -f examples/placement.yaml
#   quorumpi trace pod/POD
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apart
spec:
  replicas: 3
  selector:
    matchLabels: {app: apart}
  template:
    metadata:
      labels: {app: apart}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname # Each board is a domain of its own.
              labelSelector:
                matchLabels: {app: apart}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution: # A wish, which only earns points.
            - weight: 50
              preference:
                matchExpressions:
                  - {key: kubernetes.io/hostname, operator: In, values: [worker2]}
      containers:
        - name: hello
          image: quorumpi/hello:v1
