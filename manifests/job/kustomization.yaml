apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - job.yaml
images:
  # Set newName and newTag to the image that you pushed.
  - name: kube-rebalancer
    newName: kube-rebalancer
    newTag: 0.4.0
# For fewer RBAC permissions, uncomment one.
components:
#  - ../components/dry-run-only
#  - ../components/evict-only
