# What every kind of install shares: the ServiceAccount, its RBAC roles, the policy and the settings.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - account.yaml
  - ../chart/rights
configMapGenerator:
  # The name is fixed: each pass reads the policy again, so a change needs no restart.
  - name: rebalancer-policy
    namespace: kube-system
    files: [policy.yaml]
    options: {disableNameSuffixHash: true}
  # Any flag, as REBALANCER_<NAME>. Keep the timeout under the Job's activeDeadlineSeconds.
  - name: rebalancer-settings
    namespace: kube-system
    literals:
      - REBALANCER_POLICY=/etc/rebalancer/policy.yaml
      - REBALANCER_TIMEOUT=10m
labels:
  - pairs: {app.kubernetes.io/name: rebalancer}
