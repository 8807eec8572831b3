{{- $budget := .Values.podDisruptionBudget | default dict }}
{{- if and (eq .Values.kind "Deployment") $budget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rebalancer.metadata" . | nindent 2 }}
  {{- with $budget.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- $limits := dict "minAvailable" 1 }}
  {{- range $key := list "minAvailable" "maxUnavailable" }}
    {{- if not (has (get $budget $key | toJson) (list `""` "null")) }}{{ $limits = pick $budget $key }}{{ end }}
  {{- end }}
  {{- toYaml $limits | nindent 2 }}
  {{- with $budget.unhealthyPodEvictionPolicy }}
  unhealthyPodEvictionPolicy: {{ . }}
  {{- end }}
  selector:
    matchLabels: {{- include "rebalancer.selector" . | nindent 6 }}
{{- end }}
