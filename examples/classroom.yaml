# A namespace for one student, who cannot take more than a share of the boards.
#
#   kubectl apply -f examples/classroom.yaml
#   kubectl -n student create deployment greedy --image=quorumpi/hello:v1 --replicas=9
#   kubectl -n student describe quota
apiVersion: v1
kind: Namespace
metadata:
  name: student
  labels:
    pod-security.kubernetes.io/enforce: baseline # No pod here may reach into its board.
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: share, namespace: student}
spec:
  hard: {pods: "5", requests.cpu: 150m}
---
# A quota on CPU refuses a pod that requests none. This fills the request in.
apiVersion: v1
kind: LimitRange
metadata: {name: defaults, namespace: student}
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 50m}
