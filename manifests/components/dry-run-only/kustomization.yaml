# Every pass is a dry run, and the account can write nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../evict-only
configMapGenerator:
  - name: rebalancer-settings
    namespace: kube-system
    behavior: merge
    literals: [REBALANCER_DRY_RUN=true]
patches:
  - target: {kind: ClusterRole|Role, name: rebalancer-evict}
    patch: '[{"op": "replace", "path": "/rules", "value": []}]'
