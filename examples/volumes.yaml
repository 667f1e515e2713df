# Each of these two pods has a claim of its own, and adds a line to a diary there when it starts.
# Delete a pod, or unplug its board and plug it in again: the diary goes on.
#
#   kubectl apply -f examples/volumes.yaml
#   kubectl get pvc,pv
#   kubectl delete pod diary-0
#   kubectl logs diary-0
#
# The claims outlive the set. `kubectl delete pvc -l app=diary` removes them, and the data.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: diary
spec:
  replicas: 2
  selector:
    matchLabels: {app: diary}
  template:
    metadata:
      labels: {app: diary}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: writer
          image: busybox
          command:
            - sh
            - -c
            - |
              echo "$(hostname) was here" >> /data/diary
              sync /data/diary /data
              cat -n /data/diary
              exec sleep 999999
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Mi}
