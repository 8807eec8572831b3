{{- $isCronJob := eq .Values.kind "CronJob" }}
{{- $jobMetadata := dict }}
{{- with .Values.jobLabels }}{{ $_ := set $jobMetadata "labels" . }}{{ end }}
{{- with .Values.jobAnnotations }}{{ $_ := set $jobMetadata "annotations" . }}{{ end }}
{{- $metadata := include "rebalancer.metadata" . | fromYaml }}
{{- if eq .Values.kind "Job" }}{{ $metadata = merge $metadata $jobMetadata }}{{ end }}
{{- with and $isCronJob .Values.cronJobLabels }}{{ $_ := merge $metadata.labels . }}{{ end }}
{{- with get (dict "CronJob" .Values.cronJobAnnotations "Deployment" .Values.deploymentAnnotations) .Values.kind }}
  {{- $_ := set $metadata "annotations" . }}
{{- end }}
apiVersion: {{ eq .Values.kind "Deployment" | ternary "apps/v1" "batch/v1" }}
kind: {{ .Values.kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
{{- if $isCronJob }}
  schedule: {{ .Values.schedule | quote }}
  {{- with .Values.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  concurrencyPolicy: Forbid
  {{- pick .Values "suspend" "startingDeadlineSeconds" "successfulJobsHistoryLimit" "failedJobsHistoryLimit" | toYaml | nindent 2 }}
  jobTemplate:
    {{- with $jobMetadata }}
    metadata: {{- toYaml . | nindent 6 }}
    {{- end }}
    spec:
      {{- with .Values.ttlSecondsAfterFinished }}
      ttlSecondsAfterFinished: {{ int . }}
      {{- end }}
      {{- include "rebalancer.job" . | nindent 6 }}
{{- else if eq .Values.kind "Job" }}
  ttlSecondsAfterFinished: {{ .Values.ttlSecondsAfterFinished | default 86400 | int }}
  {{- include "rebalancer.job" . | nindent 2 }}
{{- else }}
  replicas: {{ .Values.replicas }}
  {{- if not (kindIs "invalid" .Values.revisionHistoryLimit) }}
  revisionHistoryLimit: {{ int .Values.revisionHistoryLimit }}
  {{- end }}
  selector:
    matchLabels: {{- include "rebalancer.selector" . | nindent 6 }}
  template: {{- include "rebalancer.pod" . | nindent 4 }}
{{- end }}
