# Names follow the descheduler chart's wherever they mean the same.

# CronJob, Deployment or Job.
kind: CronJob

image:
  # Required: the image that you built and pushed.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# full, evict-only (no steering and no surge) or dry-run-only (no writes, and every pass is a dry run).
rights: full
# Holds the Lease and the state, and must exist. If you change it, give `--lease NAMESPACE/rebalancer` to manual commands.
leaseNamespace: kube-system

# The policy, in the native form or in upstream's. With neither, the built-in one applies.
# A `policy` that names no strategy changes the built-in one, such as {pods: {allow: [localStorage]}}.
policy: {}
deschedulerPolicy: {}
deschedulerPolicyAPIVersion: descheduler/v1alpha2

# Of one pass. A Job's deadline follows from it.
timeoutSeconds: 600
# Further flags, such as {log-format: json, pushgateway: "http://pushgateway.monitoring:9091"}.
# flags.yaml lists them, with those of the descheduler that are translated or ignored.
cmdOptions: {}
# For flags that hold a secret, such as REBALANCER_PUSHGATEWAY with a password.
env: []

# For a CronJob.
schedule: "*/10 * * * *"
timeZone: ""
suspend: false
startingDeadlineSeconds: 300
successfulJobsHistoryLimit: 3
failedJobsHistoryLimit: 3
cronJobLabels: {}
cronJobAnnotations: {}

# For a Job, and for those of a CronJob.
jobLabels: {}
jobAnnotations: {}
# If null, a Job is kept for a day, and a CronJob's by the history limits.
ttlSecondsAfterFinished: null
# timeoutSeconds plus 180 if null. A shorter deadline also shortens the pass.
activeDeadlineSeconds: null

# For a Deployment.
deschedulingInterval: 5m
replicas: 1
revisionHistoryLimit: null
deploymentAnnotations: {}
# The probe's timing, such as {periodSeconds: 30}. It always requests /healthz over HTTP.
livenessProbe: {}
# Further container ports. An entry for 10258 renames that port.
ports: []
podDisruptionBudget:
  enabled: false
  minAvailable: 1
  # Replaces minAvailable if set.
  maxUnavailable: ""
  unhealthyPodEvictionPolicy: ""
  annotations: {}
service:
  enabled: false
  # With IPv6 among them, the service listens on [::].
  ipFamilies: []
  ipFamilyPolicy: ""
# These two need the Prometheus Operator. A ServiceMonitor brings the Service with it.
serviceMonitor:
  enabled: false
  namespace: ""
  additionalLabels: {}
  interval: ""
  honorLabels: false
  metricRelabelings: []
  relabelings: []
prometheusRule:
  enabled: false
  additionalLabels: {}

# A ConfigMap that Grafana's sidecar loads as a dashboard.
grafanaDashboard:
  enabled: false
  namespace: ""
  # Those that the sidecar looks for; {grafana_dashboard: "1"} if empty.
  labels: {}
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1536Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
tolerations: []
topologySpreadConstraints: []
podAnnotations: {}
podLabels: {}
commonLabels: {}
schedulerName: ""
runtimeClassName: ""
hostUsers: null
dnsConfig: {}
initContainers: []
# Replaces the image's entrypoint, `rebalance`.
command: []
# If this is false, mount a token with the two values below.
automountServiceAccountToken: null
extraServiceAccountVolumes: []
extraServiceAccountVolumeMounts: []

# Of every object; the release's name if empty.
fullnameOverride: ""
# Appended to the release's name, unless that contains it.
nameOverride: ""
# The release's namespace if empty.
namespaceOverride: ""
serviceAccount:
  create: true
  name: ""
  annotations: {}
  automountServiceAccountToken: null
rbac:
  create: true
# Confines the account's patches of nodes and pods. The chart does not grant `rights: full` without it.
admissionPolicy:
  create: true
