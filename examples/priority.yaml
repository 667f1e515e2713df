# A pod that ranks above the others. If no board has room for it, the scheduler deletes some.
#
#   kubectl create deployment filler --image=quorumpi/hello:v1 --replicas=0
#   kubectl set resources deployment filler --requests=cpu=500m
#   kubectl scale deployment filler --replicas=20   # more than fit
#   kubectl apply -f examples/priority.yaml
#   kubectl events | grep Preempted
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000 # A pod with no class has 0.
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent
spec:
  priorityClassName: urgent
  containers:
    - name: hello
      image: quorumpi/hello:v1
      resources:
        requests: {cpu: 500m}
