{{- /* Only `rights: full` can detach a pod or taint a node, and only it can revert either. */}}
{{- if eq .Values.rights "full" }}
{{- $pod := include "rebalancer.pod" . | fromYaml }}
{{- $container := omit (first $pod.spec.containers) "ports" "startupProbe" "livenessProbe" "readinessProbe" }}

{{- /* The workload still runs during the hook. The pause ends its pass, and outlasts the deadline so that none follows. */}}
{{- $args := list "cleanup" "--wait" "--pause-for=5m" }}
{{- range $container.args }}
  {{- if regexMatch "^--(as|as-group|as-uid|context|kubeconfig|lease|log-format|qps|request-timeout|verbose)(=|$)" . }}
    {{- $args = append $args . }}
  {{- end }}
{{- end }}
{{- $env := list }}
{{- range $container.env }}{{ if ne .name "REBALANCER_DRY_RUN" }}{{ $env = append $env . }}{{ end }}{{ end }}
{{- $_ := set $container "args" $args }}
{{- $_ := set $container "env" $env }}

{{- /* Constraints that separate the workload's replicas could leave this pod Pending. */}}
{{- $spec := omit $pod.spec "topologySpreadConstraints" }}
{{- with $spec.affinity }}{{ $_ := set $spec "affinity" (omit . "podAntiAffinity") }}{{ end }}
{{- /* `cleanup` reads no policy, so only credentials and init containers need volumes. */}}
{{- if not (or .Values.extraServiceAccountVolumes .Values.initContainers) }}
  {{- $spec = omit $spec "volumes" }}
  {{- $container = omit $container "volumeMounts" }}
{{- end }}
{{- $_ := set $spec "restartPolicy" "Never" }}
{{- $_ := set $spec "containers" (list $container) }}

{{- /* A service mesh's sidecar would keep the Job from completing. */}}
{{- $noSidecar := dict "labels" (dict "sidecar.istio.io/inject" "false") "annotations" (dict "linkerd.io/inject" "disabled") }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ printf "%s-cleanup" (include "rebalancer.name" .) | quote }}
  namespace: {{ include "rebalancer.namespace" . | quote }}
  labels: {{- include "rebalancer.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # Under Helm's default timeout of 5 minutes. It also ends a pod that never starts.
  activeDeadlineSeconds: 270
  # A failed Job stays for its log.
  ttlSecondsAfterFinished: 3600
  {{- include "rebalancer.retryPolicy" . | nindent 2 }}
  template: {{- dict "metadata" (merge $noSidecar $pod.metadata) "spec" $spec | toYaml | nindent 4 }}
{{- end }}
