{{- $name := include "exeat.name" . }}
{{- with regexFind `(?m)^[ \t]*\[[ \t]*(server|fleet)[ \t]*[\].]` .Values.policy }}
{{- fail (printf "the chart writes the policy's %s: take it out, and put its settings in the values `server` or `fleet`" (trim .)) }}
{{- end }}
{{- if and .Release.IsUpgrade (not (trim .Values.policy)) }}
{{- fail "this upgrade has no policy, and would shut every agent out: add --reset-then-reuse-values, or give all the values again" }}
{{- end }}
{{- /* A new gateway would found the fleet with keys of its own, and the one in use could not join. */}}
{{- if gt (int .Values.replicas) 1 }}
{{- $running := lookup "v1" "ConfigMap" .Release.Namespace (print $name "-policy") | dig "data" "exeat.toml" "" }}
{{- if and $running (not (contains "\n[fleet]\n" $running)) }}
{{- fail "the gateway in use must found the fleet: set fleet.urlSecret with replicas=1 first, and raise replicas once it is ready" }}
{{- end }}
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
