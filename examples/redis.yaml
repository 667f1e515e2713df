# A real server: pulled from a registry, configured by a ConfigMap and a Secret, with its data on a
# claim and a name of its own.
#
#   kubectl apply -f examples/redis.yaml
#   kubectl exec redis-0 -- redis-cli -h redis incr visits
#   kubectl delete pod redis-0        # the count goes on from where it was
apiVersion: v1
kind: ConfigMap
metadata:
  name: redis
data:
  redis.conf: |
    dir /data
    appendonly yes
    # Each write is on the card before it is acknowledged, so a power cut loses none.
    appendfsync always
---
apiVersion: v1
kind: Secret
metadata:
  name: redis
stringData:
  password: change-me
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      containers:
        - name: redis
          image: redis:7
          command: [redis-server, /config/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH # redis-cli reads its password from here.
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 1
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: redis}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Mi}
