# All that `berth executor kubernetes` may do in a cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: berth
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-executor
  namespace: berth
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-executor
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, patch]
  # A pod template can change only once the Job's `startTime` is cleared.
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [patch]
  # To see that a Job's pods are gone, and how they failed.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Only in a pool that places work: to send each pod to its node, and for --mirror-nodes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # These add to what a pod requests, or give its priority.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-executor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-executor
subjects:
  - kind: ServiceAccount
    name: berth-executor
    namespace: berth
