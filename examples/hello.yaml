# Three small web servers, each of which answers with its version, its pod and its node, and a
# Service that leads to those that are ready.
#
#   kubectl apply -f examples/hello.yaml
#   kubectl get pods -o wide
#   quorumpi lab exec -- curl http://POD_ADDRESS:8080/
#   kubectl run ask -it --rm --restart=Never --image=busybox -- wget -qO- http://hello/
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
  labels:
    app: hello
spec:
  replicas: 3
  selector:
    matchLabels:
      app: hello
  template:
    metadata:
      labels:
        app: hello
    spec:
      containers:
        - name: hello
          image: quorumpi/hello:v1 # Built in: every cluster has it without a registry.
          ports:
            - name: http
              containerPort: 8080
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  apiVersion: v1
                  fieldPath: spec.nodeName
          readinessProbe:
            httpGet:
              path: /healthz
              port: 8080
            periodSeconds: 1
          # A pod that is told to stop goes on answering until every node has heard of it.
          lifecycle:
            preStop:
              sleep:
                seconds: 3
          resources:
            requests:
              cpu: 10m
              memory: 8Mi
---
apiVersion: v1
kind: Service
metadata:
  name: hello
  labels:
    app: hello
spec:
  selector:
    app: hello
  ports:
    - name: http
      port: 80
      targetPort: http
