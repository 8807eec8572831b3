# The account can patch neither nodes nor pods, so there is no steering and no surge.
# A pod is evicted before its replacement starts, and pods that need steering or a surge are held.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # Emptied, not deleted: `kubectl apply` would leave a role from an earlier install in force.
  - target: {kind: ClusterRole, name: rebalancer-borrow}
    patch: '[{"op": "replace", "path": "/rules", "value": []}]'
