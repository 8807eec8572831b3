{{- $labels := include "rebalancer.labels" . }}
{{- if and (eq .Values.kind "Deployment") (or .Values.service.enabled .Values.serviceMonitor.enabled) }}
apiVersion: v1
kind: Service
metadata: {{- include "rebalancer.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  {{- range $key, $value := pick .Values.service "ipFamilies" "ipFamilyPolicy" }}
  {{- if $value }}{{ dict $key $value | toYaml | nindent 2 }}{{ end }}
  {{- end }}
  selector: {{- include "rebalancer.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 10258, targetPort: {{ include "rebalancer.portName" . | quote }}}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
{{- if ne .Values.kind "Deployment" }}
{{- fail "serviceMonitor needs kind: Deployment. A Job ends before any scrape; set cmdOptions.pushgateway for it." }}
{{- end }}
---
apiVersion: {{ .Values.serviceMonitor.apiVersion | default "monitoring.coreos.com/v1" }}
kind: ServiceMonitor
metadata:
  name: {{ include "rebalancer.name" . | quote }}
  namespace: {{ .Values.serviceMonitor.namespace | default (include "rebalancer.namespace" .) | quote }}
  labels: {{- merge (fromYaml $labels) .Values.serviceMonitor.additionalLabels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  namespaceSelector:
    matchNames: [{{ include "rebalancer.namespace" . | quote }}]
  selector:
    matchLabels: {{- include "rebalancer.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- range $key, $value := pick .Values.serviceMonitor "honorLabels" "interval" "metricRelabelings" "relabelings" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "rebalancer.name" . | quote }}
  namespace: {{ include "rebalancer.namespace" . | quote }}
  labels: {{- merge (fromYaml $labels) .Values.prometheusRule.additionalLabels | toYaml | nindent 4 }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- /* An upgrade with --reuse-values may bring no grafanaDashboard, or only a part of it. */}}
{{- $dashboard := .Values.grafanaDashboard | default dict }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rebalancer.name" . }}-dashboard
  namespace: {{ $dashboard.namespace | default (include "rebalancer.namespace" .) | quote }}
  {{- $sidecarLabels := $dashboard.labels | default (dict "grafana_dashboard" "1") }}
  labels: {{- merge (fromYaml $labels) $sidecarLabels | toYaml | nindent 4 }}
  {{- with $dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  rebalancer.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
