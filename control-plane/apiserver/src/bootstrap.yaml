# What every cluster starts with. An object's apiVersion follows from its kind.

- {kind: Namespace, metadata: {name: default}}
- {kind: Namespace, metadata: {name: kube-node-lease}}
- {kind: Namespace, metadata: {name: kube-public}}
- {kind: Namespace, metadata: {name: kube-system}}

- {kind: PriorityClass, metadata: {name: system-cluster-critical}, value: 2000000000}
- {kind: PriorityClass, metadata: {name: system-node-critical}, value: 2000001000}

- kind: IngressClass
  metadata:
    name: quorumpi
    annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
  spec: {controller: quorumpi.io/ingress}
- kind: StorageClass
  metadata:
    name: local-path
    annotations: {storageclass.kubernetes.io/is-default-class: "true"}
  provisioner: quorumpi.io/local-path
  volumeBindingMode: WaitForFirstConsumer

- {kind: ClusterConfiguration, metadata: {name: cluster}}
- {kind: ClusterVersion, metadata: {name: version}}

# A role from an earlier release is given the `laterRules` that it lacks. So put a new rule there,
# and change none.

# Roles for people. `view`, `edit` and `admin` are meant to be bound within a namespace.

- kind: ClusterRole
  metadata: {name: cluster-admin}
  rules:
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
    - {nonResourceURLs: ["*"], verbs: ["*"]}
- kind: ClusterRole
  metadata:
    name: "system:aggregate-to-view"
    labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
  gatheredBy:
    kind: ClusterRole
    metadata:
      name: view
      labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
    aggregationRule:
      clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]
  rules:
    - &view-core
      apiGroups: [""]
      resources:
        [configmaps, events, namespaces, namespaces/status, pods, pods/log, pods/status, serviceaccounts]
      verbs: &read [get, list, watch]
    - &view-apps
      apiGroups: [apps]
      resources:
        - deployments
        - deployments/scale
        - deployments/status
        - replicasets
        - replicasets/scale
        - replicasets/status
      verbs: *read
  laterRules:
    - &view-workloads
      apiGroups: ["", apps, autoscaling, batch, policy]
      resources:
        - controllerrevisions
        - cronjobs
        - cronjobs/status
        - daemonsets
        - daemonsets/status
        - horizontalpodautoscalers
        - horizontalpodautoscalers/status
        - jobs
        - jobs/status
        - limitranges
        - poddisruptionbudgets
        - poddisruptionbudgets/status
        - pods/placement
        - replicationcontrollers
        - replicationcontrollers/scale
        - replicationcontrollers/status
        - resourcequotas
        - resourcequotas/status
        - statefulsets
        - statefulsets/scale
        - statefulsets/status
      verbs: *read
    - &view-metrics {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: *read}
    - &view-traffic
      apiGroups: ["", discovery.k8s.io, networking.k8s.io, route.openshift.io]
      resources:
        [endpoints, endpointslices, ingresses, ingresses/status, routes, routes/status, services, services/status]
      verbs: *read
    - &view-claims
      apiGroups: [""]
      resources: [persistentvolumeclaims, persistentvolumeclaims/status]
      verbs: *read
    - &view-policies {apiGroups: [events.k8s.io, networking.k8s.io], resources: [events, networkpolicies], verbs: *read}
    - &view-project {apiGroups: [project.openshift.io], resources: [projects], verbs: [get]}
- kind: ClusterRole
  metadata:
    name: "system:aggregate-to-edit"
    labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
  gatheredBy:
    kind: ClusterRole
    metadata:
      name: edit
      labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
    aggregationRule:
      clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}}]
  rules:
    - *view-core
    - *view-apps
    - &edit-core
      apiGroups: [""]
      resources: [configmaps, events, pods, secrets, serviceaccounts]
      verbs: &all [create, delete, deletecollection, get, list, patch, update, watch]
    - &edit-apps
      apiGroups: [apps]
      resources: [deployments, deployments/scale, replicasets, replicasets/scale]
      verbs: *all
    - &edit-leases {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *all}
    - &tokens {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
    - &impersonation {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
  laterRules:
    - *view-workloads
    - *view-metrics
    # Not quotas or limit ranges, which are there to bind those who have this role.
    - &edit-workloads
      apiGroups: ["", apps, autoscaling, batch, policy]
      resources:
        - cronjobs
        - daemonsets
        - horizontalpodautoscalers
        - jobs
        - poddisruptionbudgets
        - pods/eviction
        - replicationcontrollers
        - replicationcontrollers/scale
        - statefulsets
        - statefulsets/scale
      verbs: *all
    - *view-traffic
    - *view-claims
    # Not Endpoints or their slices, with which an Ingress could be led into another namespace.
    - &edit-traffic
      apiGroups: ["", networking.k8s.io, route.openshift.io]
      resources: [ingresses, routes, services]
      verbs: *all
    - &edit-claims {apiGroups: [""], resources: [persistentvolumeclaims], verbs: *all}
    - &streams {apiGroups: [""], resources: [pods/attach, pods/exec, pods/portforward], verbs: [create, get]}
    - *view-project
    - &edit-policies {apiGroups: [events.k8s.io, networking.k8s.io], resources: [events, networkpolicies], verbs: *all}
- kind: ClusterRole
  metadata:
    name: "system:aggregate-to-admin"
    labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
  gatheredBy:
    kind: ClusterRole
    metadata:
      name: admin
    aggregationRule:
      clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}}]
  rules:
    - *view-core
    - *view-apps
    - *edit-core
    - *edit-apps
    - *edit-leases
    - *tokens
    - *impersonation
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: *all}
  laterRules:
    - *view-workloads
    - *view-metrics
    - *edit-workloads
    - *view-traffic
    - *view-claims
    - *edit-traffic
    - *edit-claims
    - *streams
    - *edit-policies
    - {apiGroups: [project.openshift.io], resources: [projects], verbs: [delete, get]}
    - {apiGroups: [authorization.k8s.io], resources: [localsubjectaccessreviews], verbs: [create]}

# Roles that are bound to nobody until an administrator says so.

- kind: ClusterRole
  metadata: {name: self-provisioner}
  rules:
    - {apiGroups: [project.openshift.io], resources: [projectrequests], verbs: [create]}
- kind: ClusterRole
  metadata: {name: "system:monitoring"}
  rules:
    - {nonResourceURLs: [/metrics], verbs: [get]}
    - {apiGroups: [""], resources: [nodes], verbs: *read}
    - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
- kind: ClusterRole
  metadata: {name: "quorumpi:dashboard"}
  rules:
    - {nonResourceURLs: [/quorumpi/v1/objects], verbs: [get]}
- kind: ClusterRole
  metadata: {name: "system:auth-delegator"}
  rules:
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}

# Roles for everyone. The router opens these URLs by itself, since they must work before any role
# can be read. The rules let `kubectl auth can-i` say so.

- kind: ClusterRole
  metadata: {name: "system:public-info-viewer"}
  rules:
    - {nonResourceURLs: [/healthz, /livez, /readyz, /version, /version/], verbs: [get]}
- kind: ClusterRole
  metadata: {name: "system:discovery"}
  rules:
    - nonResourceURLs: [/api, /api/*, /apis, /apis/*, /openapi/*, /quorumpi/v1/cluster-info, /quorumpi/v1/members, /quorumpi/v1/status]
      verbs: [get]
- kind: ClusterRole
  metadata: {name: "system:basic-user"}
  rules:
    - apiGroups: [authorization.k8s.io]
      resources: [selfsubjectaccessreviews, selfsubjectrulesreviews]
      verbs: [create]
    - {apiGroups: [authentication.k8s.io], resources: [selfsubjectreviews], verbs: [create]}
  laterRules:
    - {apiGroups: [project.openshift.io], resources: [projectrequests, projects], verbs: [list]}
    - {apiGroups: [user.openshift.io], resources: [users], resourceNames: ["~"], verbs: [get]}

# Roles for the cluster's own parts.

- kind: ClusterRole
  metadata: {name: "system:kube-scheduler"}
  rules:
    - {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: *read}
    - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
    - {apiGroups: [""], resources: [pods/status], verbs: [patch, update]}
    - &events {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
    - {apiGroups: [apps], resources: [replicasets], verbs: *read}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *read}
    - apiGroups: [coordination.k8s.io]
      resources: [leases, leases/claim]
      resourceNames: [kube-scheduler]
      verbs: [create, patch, update]
  laterRules:
    - {apiGroups: [""], resources: [pods], verbs: [delete]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
    - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, patch, watch]}
    - {apiGroups: ["", storage.k8s.io], resources: [persistentvolumes, storageclasses], verbs: *read}
- kind: ClusterRole
  metadata: {name: "system:kube-controller-manager"}
  rules:
    # Collecting garbage and emptying namespaces reach every kind.
    - apiGroups: ["*"]
      resources: ["*"]
      verbs: [delete, deletecollection, get, list, patch, update, watch]
    - {apiGroups: [""], resources: [events, pods, serviceaccounts], verbs: [create]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [create]}
    - apiGroups: [coordination.k8s.io]
      resources: [leases/claim]
      resourceNames: [kube-controller-manager]
      verbs: [create]
  laterRules:
    - {apiGroups: [apps, batch], resources: [controllerrevisions, jobs], verbs: [create]}
    - apiGroups: ["", discovery.k8s.io]
      resources: [configmaps, endpoints, endpointslices, persistentvolumeclaims, persistentvolumes, services]
      verbs: [create]
    - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [escalate]}
- kind: ClusterRole
  metadata: {name: "quorumpi:member"}
  rules:
    - {apiGroups: [""], resources: [pods/placement], verbs: [get]}
  laterRules:
    - {nonResourceURLs: [/quorumpi/v1/backup-on-members], verbs: [post]}
    - {nonResourceURLs: [/quorumpi/v1/objects], verbs: [get]}
# auth/node.rs narrows these writes to the agent's own node and its pods.
- kind: ClusterRole
  metadata: {name: "system:node"}
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [create, get, list, patch, update, watch]}
    - {apiGroups: [""], resources: [pods], verbs: [delete, get, list, watch]}
    - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [get, patch, update]}
    - *events
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, patch, update]}
    - {apiGroups: [coordination.k8s.io], resources: [leases/claim], verbs: [create]}
  laterRules:
    - apiGroups: ["", discovery.k8s.io, networking.k8s.io, route.openshift.io]
      resources: [endpointslices, ingressclasses, ingresses, persistentvolumes, routes, services]
      verbs: *read
    - {apiGroups: [config.openshift.io], resources: [clusterversions], verbs: *read}

- kind: ClusterRoleBinding
  metadata: {name: "cluster-admin"}
  roleRef: {kind: ClusterRole, name: "cluster-admin"}
  subjects: [{kind: Group, name: "system:masters"}]
- kind: ClusterRoleBinding
  metadata: {name: "system:public-info-viewer"}
  roleRef: {kind: ClusterRole, name: "system:public-info-viewer"}
  subjects: [{kind: Group, name: "system:authenticated"}, {kind: Group, name: "system:unauthenticated"}]
- kind: ClusterRoleBinding
  metadata: {name: "system:discovery"}
  roleRef: {kind: ClusterRole, name: "system:discovery"}
  subjects: [{kind: Group, name: "system:authenticated"}]
- kind: ClusterRoleBinding
  metadata: {name: "system:basic-user"}
  roleRef: {kind: ClusterRole, name: "system:basic-user"}
  subjects: [{kind: Group, name: "system:authenticated"}]
- kind: ClusterRoleBinding
  metadata: {name: "system:kube-scheduler"}
  roleRef: {kind: ClusterRole, name: "system:kube-scheduler"}
  subjects: [{kind: User, name: "system:kube-scheduler"}]
- kind: ClusterRoleBinding
  metadata: {name: "system:kube-controller-manager"}
  roleRef: {kind: ClusterRole, name: "system:kube-controller-manager"}
  subjects: [{kind: User, name: "system:kube-controller-manager"}]
- kind: ClusterRoleBinding
  metadata: {name: "system:node"}
  roleRef: {kind: ClusterRole, name: "system:node"}
  subjects: [{kind: Group, name: "system:nodes"}]
- kind: ClusterRoleBinding
  metadata: {name: "quorumpi:member"}
  roleRef: {kind: ClusterRole, name: "quorumpi:member"}
  subjects: [{kind: Group, name: "quorumpi:members"}]
- kind: ClusterRoleBinding
  metadata: {name: "quorumpi:dashboard"}
  roleRef: {kind: ClusterRole, name: "quorumpi:dashboard"}
  subjects: [{kind: ServiceAccount, namespace: kube-system, name: dashboard}]
