# Three ways to reach hello.yaml's pods from outside the cluster. `quorumpi lab status` shows the URL.
#
#   kubectl apply -f examples/hello.yaml -f examples/ingress.yaml
#   curl -H 'Host: hello.example' URL
#   curl -H 'Host: hello-default.apps.quorumpi.internal' URL
#   quorumpi lab exec -- curl http://10.76.0.21:8000/
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: hello
spec:
  rules:
    - host: hello.example
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: hello
                port:
                  name: http
---
# What `oc expose service hello` makes. Its host is filled in from its name and namespace.
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: hello
spec:
  to:
    kind: Service
    name: hello
  port:
    targetPort: http
---
# Port 8000 of every board.
apiVersion: v1
kind: Service
metadata:
  name: hello-everywhere
spec:
  type: LoadBalancer
  selector:
    app: hello
  ports:
    - port: 8000
      targetPort: http
