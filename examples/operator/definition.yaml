apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Greeting, plural: greetings, shortNames: [hi]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: To, type: string, jsonPath: .spec.to}
        - {name: Written By, type: string, jsonPath: .status.writtenBy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A greeting, which the greeter writes into a ConfigMap of the same name.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [to]
              properties:
                to: {type: string, maxLength: 100, description: Who is greeted.}
                word: {type: string, enum: [Hello, Howdy], default: Hello}
            status:
              type: object
              properties:
                writtenBy: {type: string, description: The greeter that wrote it.}
---
# Whoever may edit a namespace may now edit its Greetings too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edit-greetings
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [example.com]
    resources: [greetings]
    verbs: [create, delete, get, list, patch, update, watch]
