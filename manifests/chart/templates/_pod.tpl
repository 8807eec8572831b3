{{- define "rebalancer.pod" -}}
{{- $volumes := list }}
{{- $mounts := list }}
{{- if or .Values.policy .Values.deschedulerPolicy }}
  {{- $volumes = list (dict "name" "policy" "configMap" (dict "name" (printf "%s-policy" (include "rebalancer.name" .)))) }}
  {{- $mounts = list (dict "name" "policy" "mountPath" "/etc/rebalancer" "readOnly" true) }}
{{- end }}
{{- if not .Values.automountServiceAccountToken }}
  {{- $volumes = concat $volumes (.Values.extraServiceAccountVolumes | default list) }}
  {{- $mounts = concat $mounts (.Values.extraServiceAccountVolumeMounts | default list) }}
{{- end }}
{{- $port := include "rebalancer.portName" . -}}
metadata:
  labels: {{- merge (include "rebalancer.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 4 }}
  {{- with .Values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "rebalancer.account" . | quote }}
  restartPolicy: {{ eq .Values.kind "Deployment" | ternary "Always" "Never" }}
  terminationGracePeriodSeconds: 60
  enableServiceLinks: false
  securityContext: {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "schedulerName" "runtimeClassName" "dnsConfig" }}
  {{- with get $.Values $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- range $key, $value := pick .Values "hostUsers" "automountServiceAccountToken" }}
  {{- if kindIs "bool" $value }}{{ dict $key $value | toYaml | nindent 2 }}{{ end }}
  {{- end }}
  {{- with deepCopy (.Values.initContainers | default list) }}
  {{- /* Upstream's chart has another name for the policy's volume. */}}
  {{- range . }}{{ range .volumeMounts }}{{ if eq .name "policy-volume" }}{{ $_ := set . "name" "policy" }}{{ end }}{{ end }}{{ end }}
  initContainers: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: rebalancer
      {{- $repository := required "Set image.repository to the image that you built and pushed." .Values.image.repository }}
      {{- if hasSuffix "descheduler/descheduler" $repository }}
      {{- fail (printf "image.repository is %s, the descheduler's image. Set it to the rebalancer image that you built and pushed, and check image.tag." $repository) }}
      {{- end }}
      image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      {{- if and .Values.command (ne (toJson .Values.command) `["/bin/descheduler"]`) }}
      {{- if contains "bin/descheduler" (toJson .Values.command) }}
      {{- fail "command runs /bin/descheduler, which this image lacks. Remove command, and move its flags to cmdOptions." }}
      {{- end }}
      command: {{ toJson .Values.command }}
      {{- end }}
      args: {{- include "rebalancer.flags" . | trim | nindent 8 }}
      {{- with .Values.env }}
      env: {{- toYaml . | nindent 8 }}
      {{- end }}
      resources: {{- toYaml .Values.resources | nindent 8 }}
      securityContext: {{- toYaml .Values.securityContext | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      {{- if eq .Values.kind "Deployment" }}
      ports:
        - {name: {{ quote $port }}, containerPort: 10258}
        {{- range .Values.ports }}
        {{- if ne (int .containerPort) 10258 }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
      {{- /* Only the probe's timing is configurable. Upstream's handler uses HTTPS, which would fail here. */}}
      {{- $timing := omit (.Values.livenessProbe | default dict) "httpGet" "tcpSocket" "exec" "grpc" }}
      {{- $liveness := dict "httpGet" (dict "path" "/healthz" "port" $port) "periodSeconds" 20 "timeoutSeconds" 10 }}
      startupProbe: {httpGet: {path: /healthz, port: {{ quote $port }}}, periodSeconds: 2, failureThreshold: 60}
      livenessProbe: {{ merge $timing $liveness | toJson }}
      readinessProbe: {httpGet: {path: /readyz, port: {{ quote $port }}}, timeoutSeconds: 10}
      {{- end }}
      {{- with $mounts }}
      volumeMounts: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with $volumes }}
  volumes: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "rebalancer.retryPolicy" -}}
backoffLimit: 2
podFailurePolicy:
  rules:
    # A pod that was evicted, preempted or killed is retried, so that the retry reverts its temporary changes.
    - action: Count
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    # After one of its own exit codes the process has reverted them, and a retry would fail again.
    - action: FailJob
      onExitCodes: {containerName: rebalancer, operator: In, values: [1, 2, 3, 4, 5]}
{{- end }}

{{- define "rebalancer.job" -}}
{{ include "rebalancer.retryPolicy" . }}
activeDeadlineSeconds: {{ .Values.activeDeadlineSeconds | default (add .Values.timeoutSeconds 180) | int }}
template: {{- include "rebalancer.pod" . | nindent 2 }}
{{- end }}
