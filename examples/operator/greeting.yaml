apiVersion: example.com/v1
kind: Greeting
metadata:
  name: first
spec:
  to: world
