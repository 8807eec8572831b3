{{- $name := include "rebalancer.name" . }}
{{- $account := include "rebalancer.account" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $account }}
  namespace: {{ include "rebalancer.namespace" . | quote }}
  labels: {{- include "rebalancer.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if kindIs "bool" .Values.serviceAccount.automountServiceAccountToken }}
automountServiceAccountToken: {{ .Values.serviceAccount.automountServiceAccountToken }}
{{- end }}
{{- end }}

{{- /* The files in rights/, under this release's names. The Roles go where the Lease and the state are. */}}
{{- $files := list }}
{{- if .Values.admissionPolicy.create }}
  {{- $files = list "admission" "admission-pods" }}
{{- else if and .Values.rbac.create (eq .Values.rights "full") }}
  {{- fail "rights: full needs admissionPolicy.create: true, since nothing else keeps its pod patch from changing an image. Turn that on, or set rights: evict-only." }}
{{- end }}
{{- if .Values.rbac.create }}
  {{- $grants := dict "dry-run-only" (list "read") "evict-only" (list "read" "evict") "full" (list "read" "evict" "borrow") }}
  {{- $files = concat $files (get $grants .Values.rights) }}
{{- end }}
{{- range $file := $files }}
{{- range regexSplit "(?m)^---" ($.Files.Get (printf "rights/%s.yaml" $file)) -1 }}
  {{- $object := replace "kube-system:rebalancer" (printf "%s:%s" (include "rebalancer.namespace" $) $account) . | fromYaml }}
  {{- $renamed := replace "rebalancer" $name $object.metadata.name }}
  {{- $_ := set $object.metadata "name" $renamed }}
  {{- $_ := set $object.metadata "labels" (include "rebalancer.labels" $ | fromYaml) }}
  {{- if $object.metadata.namespace }}
    {{- $_ := set $object.metadata "namespace" (include "rebalancer.leaseNamespace" $) }}
  {{- end }}
  {{- if $object.roleRef }}
    {{- $_ := set $object.roleRef "name" $renamed }}
    {{- $_ := set $object "subjects" (list (dict "kind" "ServiceAccount" "name" $account "namespace" (include "rebalancer.namespace" $))) }}
  {{- else if eq $object.kind "ValidatingAdmissionPolicyBinding" }}
    {{- $_ := set $object.spec "policyName" $renamed }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
