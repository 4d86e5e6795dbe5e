{{- $name := include "exeat.name" . }}
{{- with regexFind `(?m)^[ \t]*\[[ \t]*(server|fleet)[ \t]*[\].]` .Values.policy }}
{{- fail (printf "the chart writes the policy's %s: take it out, and put its settings in the values `server` or `fleet`" (trim .)) }}
{{- end }}
{{- $server := deepCopy .Values.server }}
{{- $service := print $name "." .Release.Namespace }}
{{- $hosts := list $name $service (print $service ".svc") (print $service ".svc.cluster.local") .Values.ingress.host }}
{{- $_ := set $server "hosts" (concat $hosts ($server.hosts | default list) | compact | uniq) }}
{{- $_ := set $server "listen" (print (include "exeat.isExposed" . | empty | ternary "127.0.0.1" .Values.bindAddress) ":8750") }}
{{- $_ := set $server "metrics" (print .Values.bindAddress ":8751") }}
{{- with include "exeat.publicUrl" . }}
{{- $_ := set $server "public_url" . }}
{{- end }}
{{- with .Values.tlsSecret }}
{{- $_ := set $server "tls.certificate" (print "/run/secrets/exeat/" . "/tls.crt") }}
{{- $_ := set $server "tls.key" (print "/run/secrets/exeat/" . "/tls.key") }}
{{- end }}
{{- /* These tables come last, so that a mistake's line is the same as in the operator's file. */}}
{{- $policy := print .Values.policy "\n[server]" (include "exeat.settings" $server) "\n" }}
{{- if .Values.fleet.urlSecret }}
{{- $fleet := merge (dict "postgres" "${FLEET_URL}" "name" "${POD_NAME}") .Values.fleet.settings }}
{{- $policy = print $policy "\n[fleet]" (include "exeat.settings" $fleet) "\n" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy
  {{- include "exeat.metadata" . | nindent 2 }}
data:
  exeat.toml: {{ toJson $policy }}
