{{- $name := include "exeat.name" . }}
{{- if and (gt (int .Values.replicas) 1) (not .Values.fleet.urlSecret) }}
{{- fail "several gateways share keys and limits only as a fleet: set fleet.urlSecret" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" . | nindent 2 }}
spec:
  serviceName: {{ $name }}-pods
  replicas: {{ int .Values.replicas }}
  # A gateway that cannot start must not keep the others from starting.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ ternary "OnDelete" "RollingUpdate" .Values.maintenance }}
  selector:
    matchLabels:
      {{- include "exeat.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "exeat.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        kubectl.kubernetes.io/default-container: exeat
        # Only a restart changes these settings, so a change of them replaces the pods.
        checksum/fixed-settings: {{ list .Values.bindAddress (include "exeat.isExposed" .) .Values.server.keys_socket .Values.fleet | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pod's first process then reaps what sources' children leave behind.
      shareProcessNamespace: true
      # Well above the drain, so that the `stop` entry is written.
      terminationGracePeriodSeconds: {{ add 60 .Values.shutdownDelaySeconds }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      initContainers:
        - name: init
          command:
            - sh
            - -ec
            # Applying fsGroup opens every file of a volume to the group, and the gateway refuses such keys.
            - |
              {{- if .Values.maintenance }}
              exeat init || true
              {{- else }}
              exeat init
              {{- end }}
              if [ -d secrets ]; then chmod -R go= secrets; fi
              {{- with .Values.tokensKeySecret }}
              key=/run/secrets/exeat/{{ . }}/tokens.key
              if [ -L secrets/tokens.key ] || [ ! -e secrets/tokens.key ]; then ln -sf $key secrets/tokens.key; fi
              {{- end }}
          {{- include "exeat.container" . | nindent 10 }}
        {{- if .Values.forward.to }}
        # Kubernetes stops such a container after the gateway, whose last entries it then sends.
        - name: forward
          restartPolicy: Always
          ports:
            - { name: forward, containerPort: 8752 }
          command:
            - sh
            - -c
            # If it ended, the pod would not be ready, and a wrong token would stop every call.
            - |
              limit=
              forward() { exec $limit exeat-audit forward --gateway "`cut -d+ -f1 ledger.pub`" "$@"; }
              trap 'kill $!; wait; limit="timeout 10"; forward --once "$@"' TERM
              while true; do
                forward "$@" & wait $!
                sleep 15 & wait $!
              done
            - forward
            - {{ print "--to=" .Values.forward.to | quote }}
            - --cursor=forward.cursor
            {{- /* A policy writes a variable as ${NAME}, and a command as $(NAME). */}}
            - --metrics={{ .Values.bindAddress | replace "{" "(" | replace "}" ")" }}:8752
            {{- if .Values.forward.tokenSecret }}
            - --token-file=/run/secrets/forward/token
            {{- end }}
            {{- range .Values.forward.args }}
            - {{ quote . }}
            {{- end }}
          {{- include "exeat.image" . | nindent 10 }}
          {{- $env := list }}
          {{- range .Values.env }}
          {{- if or (hasPrefix "OTEL_" .name) (not (dig "valueFrom" "secretKeyRef" "" .)) }}{{ $env = append $env . }}{{ end }}
          {{- end }}
          env: {{ toJson $env }}
          volumeMounts:
            - { name: data, mountPath: /srv/exeat }
            - { name: tmp, mountPath: /tmp }
            {{- if .Values.forward.tokenSecret }}
            - { name: secret-forward, mountPath: /run/secrets/forward, readOnly: true }
            {{- end }}
        {{- end }}
      containers:
        - name: exeat
          ports:
            - { name: mcp, containerPort: 8750 }
            - { name: metrics, containerPort: 8751 }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          {{- if .Values.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          command: [exeat, serve, --watch]
          # A start may have to finish an erasure, or count two days of the ledger again.
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 1800
          # Not /readyz: a restart cures no disk or database, and loses the entries that wait.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.shutdownDelaySeconds }}
          lifecycle:
            preStop:
              exec: { command: [sleep, {{ int . | quote }}] }
          {{- end }}
          {{- end }}
          {{- include "exeat.container" . | nindent 10 }}
      volumes:
        - name: policy
          configMap: { name: {{ $name }}-policy }
        - name: tmp
          emptyDir: {}
        {{- range $number, $secret := include "exeat.secrets" . | fromJsonArray }}
        - name: secret-{{ $number }}
          # This is 0440. The files are root's, and readable through fsGroup.
          secret: { secretName: {{ quote $secret }}, defaultMode: 288 }
        {{- end }}
        {{- with .Values.forward.tokenSecret }}
        - name: secret-forward
          secret: { secretName: {{ quote . }}, defaultMode: 288 }
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "exeat.selector" . | nindent 14 }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
  # The guard has a volume of its own, so that restoring the ledger's does not take it back too.
  volumeClaimTemplates:
    {{- range $volume, $wanted := .Values.volumes }}
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: {{ $volume }}
        labels: { app.kubernetes.io/component: {{ $volume }} }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: {{ quote $wanted.size }} }
        {{- with $wanted.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
    {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  {{- include "exeat.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "exeat.selector" . | nindent 6 }}
{{- end }}
