# An object of each stored kind. Each of its `variants` is created, each of its `changes` is put in its
# place, and each of its `statuses` is put to its status. They map JSON pointers to new values.

- path: /api/v1/namespaces/t/configmaps
  object: {apiVersion: v1, kind: ConfigMap, data: {a: b}}
  variants:
    - {/data: {"bad key": x, "..": z}}
    - {/binaryData: {a: AA==}}
    - {/binaryData: {c: "!"}}
    - {/data: {a: 1}}
    - {/immutable: true}
    - {/metadata/name: null}
    - {/metadata/name: null, /metadata/generateName: stem-}
    - {/metadata/name: null, /metadata/generateName: Stem_}
    - {/metadata/namespace: other}
    - {/metadata/labels: {"a/b/c": x}, /metadata/annotations: {"a b": x}}
    - {/metadata/finalizers: [hold]}
    - {/metadata/finalizers: [orphan, foregroundDeletion]}
    - {/metadata/ownerReferences: [{name: x}]}
    - {/metadata/generation: 5, /metadata/uid: mine, /metadata/deletionTimestamp: "2030-01-01T00:00:00Z"}
    - {/kind: Secret}
  changes:
    - {/data/a: c}
    - {/metadata/uid: other}
    - {/metadata/name: other}
    - {/metadata/creationTimestamp: "2001-01-01T00:00:00Z"}
    - {/metadata/deletionTimestamp: "2030-01-01T00:00:00Z"}
- path: /api/v1/namespaces/t/secrets
  object: {apiVersion: v1, kind: Secret, immutable: true, stringData: {a: b}}
  variants:
    - {/type: kubernetes.io/tls}
    - {/type: kubernetes.io/basic-auth}
    - {/type: kubernetes.io/ssh-auth}
    - {/type: kubernetes.io/dockerconfigjson, /stringData: {.dockerconfigjson: "{"}}
    - {/type: kubernetes.io/service-account-token}
    - {/data: {a: AA==, c: AA==}}
    - {/stringData: {"a/b": c}}
  changes:
    - {/data/a: AA==}
    - {/type: other}
    - {/immutable: false}
- path: /api/v1/namespaces/t/serviceaccounts
  object: {apiVersion: v1, kind: ServiceAccount, imagePullSecrets: [{name: pull}]}
  variants: [{/automountServiceAccountToken: false}, {/secrets: [{name: a, namespace: b}]}]
- path: /api/v1/namespaces
  object: {apiVersion: v1, kind: Namespace}
  variants: [{/metadata/name: a.b}, {/spec/finalizers: [example.com/hold]}, {/spec/finalizers: [hold]}, {/status/phase: Terminating}]
  changes: [{/spec/finalizers: []}, {/metadata/labels: null}]
  statuses: [{/status/phase: Terminating}]
- path: /api/v1/nodes
  object: {apiVersion: v1, kind: Node, spec: {podCIDR: 10.1.0.0/24}, status: {capacity: {cpu: "4", memory: 1024Mi}}}
  variants:
    - {/spec/podCIDR: nonsense}
    - {/spec/taints: [{key: "a b", value: "-", effect: Sometimes}, {key: a}]}
    - {/spec/taints: [{key: a, effect: NoSchedule}, {key: a, effect: NoSchedule}]}
    - {/spec/unschedulable: true}
  changes: [{/spec/podCIDR: 10.2.0.0/24, /spec/podCIDRs: [10.2.0.0/24]}, {/spec/providerID: a}, {/status/capacity/cpu: "8"}]
  statuses: [{/status/capacity/cpu: "8"}, {/status/capacity/cpu: "-1"}]
- path: /api/v1/namespaces/t/pods
  object: {apiVersion: v1, kind: Pod, spec: {containers: [{name: a, image: "a:1"}]}}
  variants:
    - {/spec/containers: []}
    - {/spec/containers: [{name: a}, {name: a, image: b}, {name: A_, image: " b"}, {image: c}]}
    - {/spec/containers/0/image: a}
    - {/spec/containers/0/imagePullPolicy: Maybe, /spec/restartPolicy: Maybe, /spec/dnsPolicy: Maybe}
    - {/spec/containers/0/terminationMessagePolicy: Maybe}
    - {/spec/containers/0/ports: [{containerPort: 80, name: http}]}
    - {/spec/containers/0/ports: [{containerPort: 0}, {containerPort: 70000, hostPort: -1, protocol: ICMP, name: "80"}]}
    - {/spec/containers/0/ports: [{containerPort: 1, hostPort: 5, name: a}, {containerPort: 2, hostPort: 5, name: a}]}
    - {/spec/hostNetwork: true, /spec/containers/0/ports: [{containerPort: 80}]}
    - {/spec/hostNetwork: true, /spec/containers/0/ports: [{containerPort: 80, hostPort: 81}]}
    - {/spec/containers/0/resources: {limits: {cpu: 0.5, memory: 1024Mi}}}
    - {/spec/containers/0/resources: {requests: {cpu: "1000m", memory: "1.5Gi", ephemeral-storage: "12e6"}}}
    - {/spec/containers/0/resources: {requests: {cpu: "0.0001"}}}
    - {/spec/containers/0/resources: {requests: {cpu: "2"}, limits: {cpu: "1"}}}
    - {/spec/containers/0/resources: {requests: {cpu: "-1"}}}
    - {/spec/containers/0/resources: {requests: {cpu: lots}}}
    - {/spec/containers/0/resources: {requests: {gpu: "1"}}}
    - {/spec/containers/0/resources: {requests: {example.com/gpu: "1"}}}
    - {/spec/containers/0/env: [{name: ""}, {name: "A=B"}, {name: C, value: x, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}
    - {/spec/containers/0/env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}
    - {/spec/containers/0/env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.nonsense}}}, {name: B, valueFrom: {}}]}
    - {/spec/containers/0/env: [{name: A, valueFrom: {configMapKeyRef: {name: a}}}, {name: B, valueFrom: {secretKeyRef: {key: a}}}]}
    - {/spec/containers/0/env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.luck}}}]}
    - {/spec/containers/0/envFrom: [{}, {configMapRef: {name: a}, secretRef: {name: b}}]}
    - {/spec/containers/0/livenessProbe: {httpGet: {port: 80}}}
    - {/spec/containers/0/livenessProbe: {successThreshold: 2, periodSeconds: -1}}
    - {/spec/containers/0/readinessProbe: {exec: {command: [a]}, tcpSocket: {port: 80}}}
    - {/spec/containers/0/readinessProbe: {httpGet: {port: 0, scheme: FTP}, terminationGracePeriodSeconds: 1}}
    - {/spec/containers/0/lifecycle: {preStop: {sleep: {seconds: 31}}, postStart: {}}}
    - {/spec/containers/0/volumeMounts: [{name: none, mountPath: /a}, {name: none}]}
    - {/spec/volumes: [{name: v}], /spec/containers/0/volumeMounts: [{name: v, mountPath: /a}]}
    - {/spec/volumes: [{name: v}], /spec/containers/0/volumeMounts: [{name: v, mountPath: /a, subPath: ../b}, {name: v, mountPath: /a}]}
    - {/spec/volumes: [{name: v, configMap: {name: a}}, {name: w, secret: {secretName: a}}, {name: x, hostPath: {path: /a}}]}
    - {/spec/volumes: [{name: v, configMap: {}}, {name: w, secret: {}}, {name: x, hostPath: {}}, {name: z, persistentVolumeClaim: {}}]}
    - {/spec/volumes: [{name: v, emptyDir: {}}, {name: v, emptyDir: {}}]}
    - {/spec/volumes: [{name: v, emptyDir: {}, hostPath: {path: /a}}]}
    - {/spec/volumes: [{name: v, configMap: {name: a, defaultMode: 999, items: [{key: a, path: /a}]}}]}
    - {/spec/initContainers: [{name: a, image: b}]}
    - {/spec/initContainers: [{name: b, image: b, readinessProbe: {exec: {command: [a]}}}]}
    - {/spec/initContainers: [{name: b, image: b, restartPolicy: Always, readinessProbe: {exec: {command: [a]}}}]}
    - {/spec/securityContext: {runAsUser: -1, fsGroup: -1}}
    - {/spec/containers/0/securityContext: {privileged: true, allowPrivilegeEscalation: false}}
    - {/spec/tolerations: [{key: a, operator: Exists, value: b}, {operator: Equal}, {key: a, effect: NoSchedule, tolerationSeconds: 1}]}
    - {/spec/tolerations: [{operator: Exists}]}
    - {/spec/nodeSelector: {"a b": c}, /spec/hostname: A_, /spec/subdomain: A_, /spec/nodeName: A_}
    - {/spec/activeDeadlineSeconds: 0, /spec/terminationGracePeriodSeconds: -1}
    - {/spec/dnsPolicy: None}
    - {/spec/hostAliases: [{ip: nonsense, hostnames: [A_]}]}
    - {/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms: []}
    - {/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {}}]}
    - {/spec/topologySpreadConstraints: [{maxSkew: 0, whenUnsatisfiable: Maybe}]}
    - {/spec/priorityClassName: none}
    - {/spec/priorityClassName: system-node-critical}
    - {/spec/serviceAccountName: none}
    - {/spec/automountServiceAccountToken: false}
    - {/spec/schedulingGates: [{name: a}]}
    - {/status/phase: Running}
  changes:
    - {/spec/containers/0/image: "a:2"}
    - {/spec/containers/0/args: [a]}
    - {/spec/nodeName: a}
    - {/spec/activeDeadlineSeconds: 5}
    - {/spec/tolerations: []}
    - {/spec/schedulingGates: [{name: a}]}
    - {/status/phase: Running}
  statuses: [{/status/phase: Running, /spec/containers/0/image: "a:2"}]
- path: /api/v1/namespaces/t/services
  object: {apiVersion: v1, kind: Service, spec: {selector: {app: a}, ports: [{port: 80}]}}
  variants:
    - {/metadata/name: 1a}
    - {/spec/ports: []}
    - {/spec/ports: [{port: 80}, {port: 80}]}
    - {/spec/ports: [{port: 0, targetPort: 70000, protocol: ICMP, name: A_}]}
    - {/spec/ports/0/nodePort: 30001}
    - {/spec/type: NodePort}
    - {/spec/type: NodePort, /spec/ports/0/nodePort: 80}
    - {/spec/type: NodePort, /spec/clusterIP: None}
    - {/spec/type: LoadBalancer, /spec/externalTrafficPolicy: Local}
    - {/spec/type: ExternalName}
    - {/spec/type: ExternalName, /spec/externalName: example.com}
    - {/spec/type: Other}
    - {/spec/clusterIP: None}
    - {/spec/clusterIP: None, /spec/ports: null, /spec/selector: null}
    - {/spec/clusterIP: 192.0.2.1}
    - {/spec/clusterIP: nonsense}
    - {/spec/sessionAffinity: ClientIP}
    - {/spec/sessionAffinity: Other, /spec/internalTrafficPolicy: Other}
    - {/spec/externalTrafficPolicy: Local}
    - {/spec/externalIPs: [127.0.0.1, nonsense]}
    - {/spec/selector: {"a b": c}}
  changes:
    - {/spec/clusterIP: None, /spec/clusterIPs: [None]}
    - {/spec/clusterIP: null, /spec/clusterIPs: null}
    - {/spec/type: NodePort}
    - {/spec/type: ExternalName, /spec/externalName: example.com}
- path: /api/v1/namespaces/t/endpoints
  object: {apiVersion: v1, kind: Endpoints, subsets: [{addresses: [{ip: 10.1.0.1}], ports: [{port: 80}]}]}
  variants:
    - {/subsets/0/addresses: [{ip: 127.0.0.1}, {ip: 10.1.0.1, hostname: A_}]}
    - {/subsets/0/addresses: null}
    - {/subsets/0/ports: [{port: 0}, {port: 1, protocol: ICMP}]}
- path: /apis/discovery.k8s.io/v1/namespaces/t/endpointslices
  object: {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [10.1.0.1]}], ports: [{port: 80}]}
  variants: [{/addressType: null}, {/addressType: Other}, {/endpoints/0/addresses: []}, {/endpoints/0/addresses: [nonsense]}, {/ports: [{port: 1}, {port: 2}]}]
  changes: [{/addressType: FQDN, /endpoints: []}, {/ports/0/port: 81}]
- path: /api/v1/namespaces/t/events
  object: {apiVersion: v1, kind: Event, involvedObject: {kind: Pod, namespace: t, name: a}, reason: Why, message: So, type: Normal}
  variants: [{/involvedObject/namespace: other}, {/eventTime: "2030-01-01T00:00:00.000000Z"}]
  changes: [{/count: 2}]
- path: /apis/events.k8s.io/v1/namespaces/t/events
  object:
    {apiVersion: events.k8s.io/v1, kind: Event, regarding: {kind: Pod, namespace: t, name: a}, reason: Why, note: So, type: Normal,
     action: Do, reportingController: me, reportingInstance: me-1, eventTime: "2020-01-01T00:00:00.000000Z"}
  variants: [{/action: null, /reason: null}, {/type: Other}]
  changes: [{/note: Other}]
- path: /api/v1/namespaces/t/limitranges
  object: {apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, max: {cpu: "2"}, min: {cpu: 100m}}]}}
  variants:
    - {/spec/limits/0/min/cpu: "3"}
    - {/spec/limits/0/type: Other}
    - {/spec/limits/0/type: Pod, /spec/limits/0/default: {cpu: "1"}}
    - {/spec/limits/0/default: {cpu: "3"}}
    - {/spec/limits: [{type: Pod}, {type: Pod}]}
    - {/spec/limits: [{type: PersistentVolumeClaim}]}
- path: /api/v1/namespaces/t/resourcequotas
  object: {apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: "5", limits.memory: 1Gi}}}
  variants: [{/spec/hard: {pods: "-1"}}, {/spec/hard: {luck: "1"}}, {/spec/scopes: [Other]}, {/spec/scopes: [BestEffort]}, {/spec/scopes: [Terminating, NotTerminating]}]
  changes: [{/spec/scopes: [Terminating]}, {/spec/hard/pods: "6"}]
  statuses: [{/status/used: {pods: "1"}}]
- path: /api/v1/persistentvolumes
  object: {apiVersion: v1, kind: PersistentVolume, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /a}}}
  variants:
    - {/spec/capacity: null, /spec/accessModes: null}
    - {/spec/hostPath: null}
    - {/spec/hostPath: null, /spec/local: {path: /a}}
    - {/spec/accessModes: [Other], /spec/persistentVolumeReclaimPolicy: Other, /spec/volumeMode: Other}
    - {/spec/accessModes: [ReadWriteOnce, ReadWriteOncePod]}
    - {/spec/hostPath/path: /a/../b}
  changes: [{/spec/hostPath/path: /b}, {/spec/persistentVolumeReclaimPolicy: Delete}, {/spec/volumeMode: Block}]
- path: /api/v1/namespaces/t/persistentvolumeclaims
  object: {apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  variants: [{/spec/accessModes: null, /spec/resources: null}, {/spec/resources/requests/storage: "0"}, {/spec/storageClassName: ""}, {/spec/storageClassName: A_}]
  changes: [{/spec/accessModes: [ReadWriteMany]}, {/spec/volumeName: a}, {/spec/resources/requests/storage: 2Gi}]
- path: /apis/storage.k8s.io/v1/storageclasses
  object: {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/a}
  variants: [{/provisioner: null}, {/reclaimPolicy: Other, /volumeBindingMode: Other}]
  changes: [{/provisioner: example.com/b, /parameters: {a: b}, /reclaimPolicy: Retain, /volumeBindingMode: WaitForFirstConsumer}, {/allowVolumeExpansion: true}]
- path: /apis/apps/v1/namespaces/t/deployments
  object:
    apiVersion: apps/v1
    kind: Deployment
    spec: &workload
      selector: {matchLabels: {app: a}}
      template: &template {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: "a:1"}]}}
  variants:
    - {/spec: null}
    - {/spec/selector: {}}
    - {/spec/selector/matchLabels/app: b}
    - {/spec/selector/matchExpressions: [{key: app, operator: In}]}
    - {/spec/replicas: -1, /spec/minReadySeconds: -1, /spec/revisionHistoryLimit: -1}
    - {/spec/replicas: two}
    - {/spec/progressDeadlineSeconds: 5, /spec/minReadySeconds: 5}
    - {/spec/strategy: {type: Recreate}}
    - {/spec/strategy: {type: Recreate, rollingUpdate: {}}}
    - {/spec/strategy: {type: Other}}
    - {/spec/strategy/rollingUpdate: {maxSurge: 0, maxUnavailable: 0}}
    - {/spec/strategy/rollingUpdate: {maxSurge: some, maxUnavailable: 101%}}
    - {/spec/template/spec/restartPolicy: Never, /spec/template/spec/activeDeadlineSeconds: 5}
    - {/spec/template/spec/containers/0/image: null}
    - {/spec/template/spec/containers/0/resources: {limits: {cpu: 1}}, /spec/template/spec/serviceAccountName: a}
  changes:
    - {/spec/replicas: 2}
    - {/metadata/annotations: {a: b}}
    - {/metadata/labels: {a: b}}
    - {/spec/selector/matchLabels/app: b, /spec/template/metadata/labels/app: b}
    - {/status/replicas: 2}
  statuses: [{/status/replicas: 2, /spec/replicas: 5, /metadata/labels: {a: b}}, {/status/replicas: -1}, {/status/readyReplicas: 1}]
- path: /apis/apps/v1/namespaces/t/replicasets
  object: {apiVersion: apps/v1, kind: ReplicaSet, spec: *workload}
  variants: [{/spec/replicas: -1}, {/spec/selector: null}, {/spec/template/spec/restartPolicy: OnFailure}]
  changes: [{/spec/replicas: 0}, {/spec/selector/matchLabels/app: b, /spec/template/metadata/labels/app: b}]
  statuses: [{/status/replicas: 1}]
- path: /api/v1/namespaces/t/replicationcontrollers
  object: {apiVersion: v1, kind: ReplicationController, spec: {template: *template}}
  variants: [{/spec/replicas: -1}, {/spec/template: null}, {/spec/selector: {app: b}}]
  changes: [{/spec/replicas: 0}, {/spec/selector/app: b, /spec/template/metadata/labels/app: b}]
- path: /apis/apps/v1/namespaces/t/daemonsets
  object: {apiVersion: apps/v1, kind: DaemonSet, spec: *workload}
  variants:
    - {/spec/updateStrategy: {type: OnDelete}}
    - {/spec/updateStrategy: {type: Other}}
    - {/spec/updateStrategy/rollingUpdate: {maxSurge: 1, maxUnavailable: 1}}
    - {/spec/updateStrategy/rollingUpdate: {maxUnavailable: 0}}
  changes: [{/spec/template/spec/containers/0/image: "a:2"}, {/spec/selector/matchLabels/app: b, /spec/template/metadata/labels/app: b}]
- path: /apis/apps/v1/namespaces/t/statefulsets
  object: {apiVersion: apps/v1, kind: StatefulSet, spec: *workload}
  variants:
    - {/metadata/name: a.b}
    - {/spec/podManagementPolicy: Other, /spec/updateStrategy: {type: Other}}
    - {/spec/updateStrategy: {type: OnDelete, rollingUpdate: {}}}
    - {/spec/updateStrategy/rollingUpdate: {partition: -1}, /spec/ordinals/start: -1}
    - {/spec/persistentVolumeClaimRetentionPolicy: {whenDeleted: Other}}
    - {/spec/volumeClaimTemplates: [{metadata: {name: v}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
    - {/spec/serviceName: A_}
  changes: [{/spec/replicas: 2}, {/spec/serviceName: a}, {/spec/podManagementPolicy: Parallel}]
- path: /apis/apps/v1/namespaces/t/controllerrevisions
  object: {apiVersion: apps/v1, kind: ControllerRevision, revision: 1, data: {a: b}}
  variants: [{/revision: -1}, {/data: null}]
  changes: [{/data/a: c}, {/revision: 2}]
- path: /apis/batch/v1/namespaces/t/jobs
  object:
    apiVersion: batch/v1
    kind: Job
    spec: &job {template: {spec: {restartPolicy: Never, containers: [{name: a, image: "a:1"}]}}}
  variants:
    - {/spec/template/spec/restartPolicy: null}
    - {/spec/parallelism: -1, /spec/completions: -1, /spec/backoffLimit: -1, /spec/ttlSecondsAfterFinished: -1}
    - {/spec/parallelism: 2}
    - {/spec/completionMode: Indexed, /spec/parallelism: 2}
    - {/spec/completionMode: Other}
    - {/spec/backoffLimitPerIndex: 1}
    - {/spec/completionMode: Indexed, /spec/completions: 2, /spec/backoffLimitPerIndex: 1}
    - {/spec/selector: {matchLabels: {app: a}}}
    - {/spec/manualSelector: true}
    - {/spec/podFailurePolicy/rules: [{action: Other}]}
    - {/spec/podFailurePolicy/rules: [{action: FailJob, onExitCodes: {operator: In, values: [1]}}]}
    - {/spec/successPolicy/rules: [{succeededCount: 1}]}
  changes: [{/spec/parallelism: 2}, {/spec/completions: 2}, {/spec/template/spec/containers/0/image: "a:2"}, {/spec/suspend: true}]
- path: /apis/batch/v1/namespaces/t/cronjobs
  object: {apiVersion: batch/v1, kind: CronJob, spec: {schedule: "*/5 * * * *", jobTemplate: {spec: *job}}}
  variants:
    - {/spec/schedule: null}
    - {/spec/schedule: "61 * * * *"}
    - {/spec/schedule: "@hourly"}
    - {/spec/schedule: "TZ=UTC 0 * * * *"}
    - {/spec/timeZone: Mars/Olympus}
    - {/spec/concurrencyPolicy: Other, /spec/startingDeadlineSeconds: -1, /spec/failedJobsHistoryLimit: -1}
    - {/metadata/name: a2345678901234567890123456789012345678901234567890123}
    - {/spec/jobTemplate/spec/manualSelector: true}
  changes: [{/spec/suspend: true}]
- path: /apis/autoscaling/v2/namespaces/t/horizontalpodautoscalers
  object: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
  variants:
    - {/spec/maxReplicas: 0}
    - {/spec/minReplicas: 0}
    - {/spec/minReplicas: 4}
    - {/spec/scaleTargetRef: {apiVersion: apps/v1}}
    - {/spec/metrics: [{type: Resource}]}
    - {/spec/metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization}}}]}
    - {/spec/behavior/scaleDown/stabilizationWindowSeconds: 10}
    - {/spec/behavior/scaleUp/policies: [{type: Other, value: 0, periodSeconds: 0}]}
  changes: [{/spec/maxReplicas: 4}]
- path: /apis/autoscaling/v1/namespaces/t/horizontalpodautoscalers
  object:
    {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler,
     spec: {maxReplicas: 3, targetCPUUtilizationPercentage: 50, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
  variants: [{/spec/targetCPUUtilizationPercentage: 0}]
- path: /apis/policy/v1/namespaces/t/poddisruptionbudgets
  object: {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 1, selector: {matchLabels: {app: a}}}}
  variants: [{/spec/maxUnavailable: 1}, {/spec/minAvailable: 101%}, {/spec/minAvailable: -1}, {/spec/unhealthyPodEvictionPolicy: Other}]
  changes: [{/spec/minAvailable: 2}]
- path: /apis/scheduling.k8s.io/v1/priorityclasses
  object: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 5}
  variants: [{/value: 1000000001}, {/metadata/name: system-mine}, {/preemptionPolicy: Other}]
  changes: [{/value: 6}, {/preemptionPolicy: Never}, {/description: a}]
- path: /apis/coordination.k8s.io/v1/namespaces/t/leases
  object: {apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: a, leaseDurationSeconds: 5}}
  variants: [{/spec/leaseDurationSeconds: 0, /spec/leaseTransitions: -1}, {/spec/renewTime: yesterday}]
  changes: [{/spec/holderIdentity: b}]
- path: /apis/networking.k8s.io/v1/namespaces/t/ingresses
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    spec: {rules: [{host: a.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}}]}
  variants:
    - {/spec/rules: null}
    - {/spec/rules/0/host: 10.1.0.1}
    - {/spec/rules/0/host: "a.*.com"}
    - {/spec/rules/0/http/paths: []}
    - {/spec/rules/0/http/paths/0/pathType: null}
    - {/spec/rules/0/http/paths/0/path: a}
    - {/spec/rules/0/http/paths/0/backend: {}}
    - {/spec/rules/0/http/paths/0/backend/service/port: {number: 80, name: http}}
    - {/spec/tls: [{hosts: [A_], secretName: A_}]}
  changes: [{/spec/rules/0/host: b.example.com}]
- path: /apis/networking.k8s.io/v1/ingressclasses
  object: {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/a}}
  variants: [{/spec/controller: null}, {/spec/controller: a}]
  changes: [{/spec/controller: example.com/b}]
- path: /apis/networking.k8s.io/v1/namespaces/t/networkpolicies
  object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {matchLabels: {app: a}}, ingress: [{ports: [{port: 80}]}]}}
  variants:
    - {/spec/egress: [{}]}
    - {/spec/policyTypes: [Other]}
    - {/spec/ingress/0/ports: [{port: 80, endPort: 79, protocol: ICMP}]}
    - {/spec/ingress/0/from: [{}, {ipBlock: {cidr: nonsense}}, {ipBlock: {cidr: 10.0.0.0/8}, podSelector: {}}]}
  changes: [{/spec/ingress: null}]
- path: /apis/rbac.authorization.k8s.io/v1/namespaces/t/roles
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: &rules [{apiGroups: [""], resources: [pods], verbs: [get]}]}
  variants: [{/rules: [{}]}, {/rules: [{nonResourceURLs: [/a], verbs: [get]}]}, {/metadata/name: "a:B"}]
- path: /apis/rbac.authorization.k8s.io/v1/clusterroles
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules: *rules}
  variants: [{/rules/0/nonResourceURLs: [/a]}, {/aggregationRule: {}}, {/aggregationRule/clusterRoleSelectors: [{matchLabels: {a: b}}]}]
- path: /apis/rbac.authorization.k8s.io/v1/namespaces/t/rolebindings
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {kind: Role, name: a}, subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: b}]}
  variants: [{/roleRef: {kind: Other, apiGroup: other}}, {/subjects: [{kind: Other}, {kind: Group, name: a, apiGroup: other}]}]
  changes: [{/roleRef/name: b}]
- path: /apis/rbac.authorization.k8s.io/v1/clusterrolebindings
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, roleRef: {kind: ClusterRole, name: a}, subjects: [{kind: Group, name: a}]}
  variants: [{/roleRef/kind: Role}, {/subjects: [{kind: ServiceAccount, name: a}]}]
  changes: [{/roleRef/name: b}]
- path: /apis/example.com/v1/namespaces/t/widgets
  object: {apiVersion: example.com/v1, kind: Widget, spec: {colour: red, parts: [{name: a}]}}
  variants:
    - {/spec: null}
    - {/spec/colour: null}
    - {/spec/colour: plaid}
    - {/spec/size: big}
    - {/spec/size: 1.5}
    - {/spec/size: 11}
    - {/spec/size: -1}
    - {/spec/code: "a"}
    - {/spec/code: "12345"}
    - {/spec/when: yesterday}
    - {/spec/port: 80}
    - {/spec/port: true}
    - {/spec/parts: [{name: a}, {name: a}]}
    - {/spec/parts: [{}]}
    - {/spec/parts: [{name: a}, {name: b}, {name: c}, {name: d}]}
    - {/spec/tags: [a, a]}
    - {/spec/notes: {a: 1}}
    - {/spec/free: {a: {b: [1]}}, /spec/stray: 1, /spec/parts/0/stray: 1, /metadata/stray: 1}
    - {/spec/either: {a: x, b: x}}
    - {/spec/inner: {spec: {a: 1}}}
    - {/status/size: 1}
    - {/metadata/finalizers: [hold]}
    - {/kind: Gadget}
  changes: [{/spec/colour: blue}, {/metadata/labels: {a: b}}, {/status/size: 1}, {/spec/size: null}]
  statuses: [{/status/size: 1, /spec/colour: blue, /metadata/labels: {a: b}}, {/status/size: big}]
- path: /apis/apiextensions.k8s.io/v1/customresourcedefinitions
  object:
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: things.example.com}
    spec:
      group: example.com
      scope: Cluster
      names: {kind: Thing, plural: things}
      versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  variants:
    - {/spec/group: example, /metadata/name: things.example}
    - {/spec/group: a.k8s.io, /metadata/name: things.a.k8s.io}
    - {/spec/names/plural: Things}
    - {/spec/scope: Other}
    - {/spec/names/shortNames: [A_]}
    - {/spec/versions/0/storage: false}
    - {/spec/versions/0/schema: null}
    - {/spec/versions/0/schema/openAPIV3Schema/type: string}
    - {/spec/versions/0/schema/openAPIV3Schema/properties: {a: {}, b: {type: array}, c: {type: other}}}
    - {/spec/versions/0/schema/openAPIV3Schema/properties: {a: {type: string, pattern: "("}}}
    - {/spec/versions/0/schema/openAPIV3Schema/properties: {a: {type: string, default: 1}}}
    - {/spec/versions/0/schema/openAPIV3Schema/properties: {a: {type: string, $ref: "#/b"}}}
    - {/spec/versions/0/schema/openAPIV3Schema/properties: {a: {type: array, items: {type: string}, uniqueItems: true}}}
    - {/spec/versions/0/schema/openAPIV3Schema/properties: {metadata: {type: object, properties: {labels: {type: object}}}}}
    - {/spec/versions/0/additionalPrinterColumns: [{name: a, type: other, jsonPath: a}]}
    - {/spec/versions/0/subresources/scale: {specReplicasPath: .status.a, statusReplicasPath: .spec.a}}
    - {/spec/preserveUnknownFields: true}
    - {/spec/conversion: {strategy: Other}}
