{{- /* What is in files/ are links to dashboards/, which `helm package` follows. */}}
{{- $name := include "exeat.name" . }}
{{- $suffix := include "exeat.instanceSuffix" . }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "exeat.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings:
        # A pod's name outlasts its address.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
          replacement: {{ print "${1}" $suffix | quote }}
    {{- if .Values.forward.to }}
    - port: forward
      interval: 15s
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
          replacement: {{ print "${1}" ($suffix | replace ":8751" ":8752") | quote }}
        - { action: replace, targetLabel: job, replacement: exeat-forward }
    {{- end }}
{{- end }}
{{- if $monitoring.alerts }}
{{- $alerts := .Files.Get "files/alerts.yml" }}
{{- $site := include "exeat.publicUrl" . | trimSuffix "/" | trimSuffix "/mcp" }}
{{- with $monitoring.runbookUrl | default (and $site (print $site "/runbook")) }}
{{- $alerts = regexReplaceAllLiteral `http://\{\{.*\}\}/runbook` $alerts . }}
{{- end }}
{{- $alerts = fromYaml $alerts }}
{{- /* A pod that cannot be scheduled is no target, so it has no `up` that could be 0. */}}
{{- range $alerts.groups }}
{{- range $rule := .rules }}
{{- if and $monitoring.podMonitor (eq $rule.alert "ExeatDown") }}
{{- range until (int $.Values.replicas) }}
{{- $_ := set $rule "expr" (printf "%sor absent(up{job=\"exeat\", instance=\"%s-%d%s\"})\n" $rule.expr $name . $suffix) }}
{{- end }}
{{- end }}
{{- /* One that has never run has reported no lag either. */}}
{{- if and $monitoring.podMonitor $.Values.forward.to (eq $rule.alert "ExeatForwarderBehind") }}
{{- $_ := set $rule "expr" (print $rule.expr "or up{job=\"exeat-forward\"} == 0\n") }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  {{- include "exeat.metadata" . | nindent 2 }}
    {{- with $monitoring.dashboardLabels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{- range $path, $_ := .Files.Glob "files/*.json" }}
  exeat-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
