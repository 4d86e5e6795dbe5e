{{/* It leaves room for what Kubernetes adds to a StatefulSet's name in its pods' labels. */}}
{{- define "exeat.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-exeat") (contains "exeat" .Release.Name) -}}
{{- /* A Service's name has no dot, and starts with a letter. */}}
{{- regexReplaceAll "^([0-9])" $name "r${1}" | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "exeat.selector" -}}
app.kubernetes.io/name: exeat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* More labels can follow it. */}}
{{- define "exeat.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "exeat.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Agents' keys cross the network only under TLS, or if the operator has chosen otherwise. */}}
{{- define "exeat.isExposed" -}}
{{- if or .Values.tlsSecret .Values.server.plain_http }}true{{ end -}}
{{- end }}

{{- define "exeat.publicUrl" -}}
{{- .Values.server.public_url | default (and .Values.ingress.host (print "https://" .Values.ingress.host)) -}}
{{- end }}

{{/* What follows a pod's name in its metrics' address, which is its `instance` in Prometheus. */}}
{{- define "exeat.instanceSuffix" -}}
.{{ include "exeat.name" . }}-pods.{{ .Release.Namespace }}.svc:8751
{{- end }}

{{/* A text, number, flag or list is written in TOML as it is in JSON. Tools such as Terraform give numbers as text. */}}
{{- define "exeat.settings" -}}
{{- range $key, $value := . }}
{{ $key }} = {{ regexReplaceAll `^"([1-9][0-9]*)"$` (toJson $value) "${1}" }}
{{- end }}
{{- end }}

{{/* What a pod's containers have in common. */}}
{{- define "exeat.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- $version := print (hasPrefix "sha256:" $tag | ternary "@" ":") $tag -}}
image: {{ print .Values.image.repository (contains "@" .Values.image.repository | ternary "" $version) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
workingDir: /srv/exeat
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{ toJson .Values.securityContext }}
resources: {{ toJson .Values.resources }}
{{- end }}

{{/* A container that runs `exeat`, and so gets the policy and its secrets. */}}
{{- define "exeat.container" -}}
{{ include "exeat.image" . }}
env:
  - { name: EXEAT_CONFIG, value: /etc/exeat/exeat.toml }
  - { name: EXEAT_DATA, value: /srv/exeat }
  - { name: HOME, value: /var/lib/exeat }
  {{- with .Values.fleet.urlSecret }}
  - name: FLEET_URL
    valueFrom: { secretKeyRef: { name: {{ quote . }}, key: url } }
  - name: POD_NAME
    valueFrom: { fieldRef: { fieldPath: metadata.name } }
  {{- end }}
  {{- range .Values.env }}
  - {{ toJson . }}
  {{- end }}
{{- with .Values.secretEnv }}
envFrom:
  {{- range . }}
  - secretRef: { name: {{ quote . }} }
  {{- end }}
{{- end }}
volumeMounts:
  - { name: policy, mountPath: /etc/exeat, readOnly: true }
  - { name: data, mountPath: /srv/exeat }
  - { name: state, mountPath: /var/lib/exeat }
  - { name: tmp, mountPath: /tmp }
  {{- range $number, $secret := include "exeat.secrets" . | fromJsonArray }}
  - { name: secret-{{ $number }}, mountPath: /run/secrets/exeat/{{ $secret }}, readOnly: true }
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "exeat.secrets" -}}
{{- concat (list .Values.tlsSecret .Values.tokensKeySecret) .Values.secretFiles | compact | uniq | toJson -}}
{{- end }}
