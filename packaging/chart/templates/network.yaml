{{- $name := include "exeat.name" . -}}
# It gives each gateway a lasting name, for its metrics and its runbook.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  {{- include "exeat.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - { name: metrics, port: 8751, targetPort: metrics }
  selector:
    {{- include "exeat.selector" . | nindent 4 }}
{{- if include "exeat.isExposed" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Otherwise the ledger would record a node's address as the client's.
  externalTrafficPolicy: Local
  {{- end }}
  ports:
    - name: mcp
      port: {{ int .Values.service.port }}
      targetPort: mcp
      appProtocol: {{ empty .Values.tlsSecret | ternary "http" "https" }}
  selector:
    {{- include "exeat.selector" . | nindent 4 }}
{{- else if .Values.ingress.host }}
{{- fail "an Ingress needs tlsSecret, or server.plain_http=true to let it reach the gateway unencrypted" }}
{{- end }}
{{- with .Values.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ $name }}, port: { name: mcp } }
{{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "exeat.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- $rules := list }}
  {{- $scrapers := .Values.networkPolicy.scrapers }}
  {{- range $port, $from := dict "mcp" .Values.networkPolicy.clients "metrics" $scrapers "forward" (and .Values.forward.to $scrapers) }}
  {{- /* To Kubernetes, a rule with an empty list lets everyone in. Not every network knows the names of a sidecar's ports. */}}
  {{- if $from }}{{ $rules = append $rules (dict "from" $from "ports" (list (dict "port" (eq $port "forward" | ternary 8752 $port)))) }}{{ end }}
  {{- end }}
  ingress: {{ toJson $rules }}
{{- end }}
