# Steering taints a node, and a surge detaches a pod. admission.yaml and admission-pods.yaml narrow the two patches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rebalancer-borrow
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rebalancer-borrow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rebalancer-borrow}
subjects:
  # Spelled as in the admission policies, and Kustomize rewrites none of them:
  # an overlay that renames the account loses these permissions instead of keeping them unguarded.
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:serviceaccount:kube-system:rebalancer"}
