# What a live pass adds: to evict, to post Events, to hold the Leases and to keep its state.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rebalancer-evict
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rebalancer-evict
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rebalancer-evict}
subjects:
  - {kind: ServiceAccount, name: rebalancer, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rebalancer-evict
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rebalancer, rebalancer-service]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rebalancer-state]
    verbs: [patch]
  # RBAC cannot narrow a create by name; admission.yaml does.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rebalancer-evict
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rebalancer-evict}
subjects:
  - {kind: ServiceAccount, name: rebalancer, namespace: kube-system}
