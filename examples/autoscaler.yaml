# One pod when idle, and up to four under load.
#
#   kubectl apply -f examples/autoscaler.yaml
#   kubectl get pods --selector app=elastic -o wide
#   kubectl run load --image=busybox -- sh -c 'while wget -qO- POD_ADDRESS:8080/burn; do :; done'
#   kubectl top pods
#   kubectl delete pod load --now
apiVersion: apps/v1
kind: Deployment
metadata:
  name: elastic
spec: # No `replicas`: applying this again would undo the autoscaler's work.
  selector:
    matchLabels: {app: elastic}
  template:
    metadata:
      labels: {app: elastic}
    spec:
      containers:
        - name: hello
          image: quorumpi/hello:v1
          resources:
            requests: {cpu: 50m} # What the percentage below is of.
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: elastic
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: elastic}
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 40}
