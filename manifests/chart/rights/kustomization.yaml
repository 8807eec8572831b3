# The one source of the ServiceAccount's RBAC roles. It sits inside the chart because Helm reads nothing outside it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - admission.yaml
  - admission-pods.yaml
  - read.yaml
  - evict.yaml
  - borrow.yaml
