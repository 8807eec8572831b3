{{/* cmdOptions as a JSON object of this command's own flags, in which only a switch is true or false. */}}
{{- define "rebalancer.cmdOptions" -}}
{{- $known := .Files.Get "flags.yaml" | fromYaml }}
{{- $flags := dict }}
{{- $unknown := list }}
{{- range $given, $value := .Values.cmdOptions }}
  {{- $name := get $known.renamed $given | default $given }}
  {{- /* Helm reads every number as a float, and would print a million as 1e+06. */}}
  {{- $text := kindIs "string" $value | ternary (toString $value) (toJson $value | trimPrefix "null") }}
  {{- if has $name $known.switches }}
    {{- /* As in upstream's chart, a switch with no value is on. */}}
    {{- $isOn := has (lower $text) (list "" "true" "t" "1") }}
    {{- if not (or $isOn (has (lower $text) (list "false" "f" "0"))) }}
      {{- fail (printf "cmdOptions.%s should be true or false." $given) }}
    {{- end }}
    {{- $_ := set $flags $name $isOn }}
  {{- else if eq $name "v" }}
    {{- /* Upstream's chart sets level 3 by default, so only a higher one asks for more. */}}
    {{- if gt (atoi $text) 3 }}{{ $_ := set $flags "verbose" true }}{{ end }}
  {{- else if eq $name "bind-address" }}
    {{- $_ := set $flags "listen" (printf (contains ":" $text | ternary "[%s]:10258" "%s:10258") $text) }}
  {{- else if has $name $known.withValue }}
    {{- if has $text (list "" "true") }}{{ fail (printf "cmdOptions.%s needs a value." $given) }}{{ end }}
    {{- /* Upstream reads a rate of 0 as its default. */}}
    {{- if not (and (eq $given "client-connection-qps") (eq $text "0")) }}
      {{- $_ := set $flags $name (eq $text "false" | ternary false $text) }}
    {{- end }}
  {{- else if not (has $name $known.ignored) }}
    {{- $unknown = append $unknown $given }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (printf "cmdOptions has flags that rebalance does not take: %s. The chart's flags.yaml lists those that it does." (join ", " .)) }}
{{- end }}
{{- toJson $flags }}
{{- end }}

{{/* timeoutSeconds, shortened so that a pass ends and rolls back before activeDeadlineSeconds. */}}
{{- define "rebalancer.timeoutSeconds" -}}
{{- $timeout := int .Values.timeoutSeconds }}
{{- if and .Values.activeDeadlineSeconds (ne .Values.kind "Deployment") }}
  {{- $deadline := int .Values.activeDeadlineSeconds }}
  {{- $timeout = min $timeout (max 1 (sub $deadline 180) (div $deadline 2)) }}
{{- end }}
{{- $timeout }}
{{- end }}

{{/* The container's arguments: those that follow from the other values, and cmdOptions over them. */}}
{{- define "rebalancer.flags" -}}
{{- $given := include "rebalancer.cmdOptions" . | fromJson }}
{{- if $given.timeout }}{{ fail "Set timeoutSeconds, not cmdOptions.timeout, so that the Job's deadline follows." }}{{ end }}
{{- $flags := dict "timeout" (printf "%ss" (include "rebalancer.timeoutSeconds" .)) }}
{{- if ne .Values.kind "Deployment" }}
  {{- if or $given.every $given.schedule }}
    {{- fail "cmdOptions.every and cmdOptions.schedule need kind: Deployment. For a CronJob, set schedule." }}
  {{- end }}
  {{- $flags = merge $flags (dict "once" true "wait" (eq .Values.kind "Job")) }}
{{- else }}
  {{- $hasIPv6 := has "IPv6" (.Values.service.ipFamilies | default list) }}
  {{- $flags = merge $flags (dict "listen" ($hasIPv6 | ternary "[::]:10258" "0.0.0.0:10258") "log-format" "json") }}
  {{- if not (or $given.schedule (get $given "descheduling-interval")) }}
    {{- $_ := set $flags "every" .Values.deschedulingInterval }}
  {{- end }}
{{- end }}
{{- if or .Values.policy .Values.deschedulerPolicy }}{{ $_ := set $flags "policy" "/etc/rebalancer/policy.yaml" }}{{ end }}
{{- $leaseNamespace := include "rebalancer.leaseNamespace" . }}
{{- if ne $leaseNamespace "kube-system" }}
  {{- if $given.lease }}{{ fail "Set leaseNamespace or cmdOptions.lease, not both." }}{{ end }}
  {{- $_ := set $flags "lease" (printf "%s/rebalancer" $leaseNamespace) }}
{{- end }}
{{- range $name, $value := $given }}{{ $_ := set $flags $name $value }}{{ end }}
{{- if eq .Values.rights "dry-run-only" }}{{ $_ := set $flags "dry-run" true }}{{ end }}
{{- range $name, $value := $flags }}
{{- if kindIs "string" $value }}
- {{ printf "--%s=%s" $name $value | quote }}
{{- else if $value }}
- --{{ $name }}
{{- end }}
{{- end }}
{{- end }}
