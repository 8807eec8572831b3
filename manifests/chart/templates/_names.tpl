{{- define "rebalancer.name" -}}
{{- $suffix := .Values.nameOverride | default "" }}
{{- $name := contains $suffix .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $suffix) }}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "rebalancer.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "rebalancer.account" -}}
{{ .Values.serviceAccount.name | default (include "rebalancer.name" .) }}
{{- end }}

{{/* Wherever the release is, kube-system is where `rebalance pause` and a manual pass look with no flag. */}}
{{- define "rebalancer.leaseNamespace" -}}
{{- $namespace := .Values.leaseNamespace | default "kube-system" }}
{{- $election := .Values.leaderElection | default dict }}
{{- if and (eq $namespace "kube-system") $election.enabled }}
  {{- /* Upstream's chart reads both spellings. */}}
  {{- $namespace = coalesce $election.resourceNamescape $election.resourceNamespace $namespace }}
{{- end }}
{{- $namespace }}
{{- end }}

{{/* The name label cannot be overridden: by it the rebalancer knows its own pods, and never evicts them. */}}
{{- define "rebalancer.selector" -}}
app.kubernetes.io/name: rebalancer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rebalancer.labels" -}}
{{- $own := dict "app.kubernetes.io/managed-by" .Release.Service "app.kubernetes.io/version" .Chart.AppVersion }}
{{- merge (include "rebalancer.selector" . | fromYaml) $own .Values.commonLabels | toYaml }}
{{- end }}

{{- define "rebalancer.metadata" -}}
name: {{ include "rebalancer.name" . | quote }}
namespace: {{ include "rebalancer.namespace" . | quote }}
labels: {{- include "rebalancer.labels" . | nindent 2 }}
{{- end }}

{{/* The name of port 10258, which `ports` may change. */}}
{{- define "rebalancer.portName" -}}
{{- $name := "metrics" }}
{{- range .Values.ports }}{{ if eq (int .containerPort) 10258 }}{{ $name = .name | default $name }}{{ end }}{{ end }}
{{- $name }}
{{- end }}
