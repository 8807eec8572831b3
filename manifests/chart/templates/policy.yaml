{{- if and .Values.policy .Values.deschedulerPolicy }}
{{- fail "Set policy or deschedulerPolicy, not both." }}
{{- else if or .Values.policy .Values.deschedulerPolicy }}
{{- $policy := deepCopy (.Values.policy | default dict) }}
{{- if $policy }}
  {{- /* A policy that turns no strategy on is a change to the built-in one. */}}
  {{- $namesStrategy := false }}
  {{- range $section := prepend ($policy.profiles | default list) $policy }}
    {{- range $section.strategies }}{{ if ne (toJson .) "false" }}{{ $namesStrategy = true }}{{ end }}{{ end }}
  {{- end }}
  {{- if not (or $namesStrategy $policy.extends) }}
    {{- /* Helm 3 drops a key with no value under --reuse-values. The built-in strategies must not take its place. */}}
    {{- range prepend ($policy.profiles | default list) $policy }}
      {{- if and (hasKey . "strategies") (not .strategies) }}
        {{- fail "The policy has an empty `strategies`. Name one, as in `RemoveDuplicates: {}`, or leave the key out for the built-in ones." }}
      {{- end }}
    {{- end }}
    {{- $_ := set $policy "extends" "default" }}
  {{- end }}
{{- else }}
  {{- $header := dict "apiVersion" .Values.deschedulerPolicyAPIVersion "kind" "DeschedulerPolicy" }}
  {{- $policy = merge dict .Values.deschedulerPolicy $header }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rebalancer.name" . }}-policy
  namespace: {{ include "rebalancer.namespace" . | quote }}
  labels: {{- include "rebalancer.labels" . | nindent 4 }}
data:
  policy.yaml: |
    {{- toYaml $policy | nindent 4 }}
{{- end }}
