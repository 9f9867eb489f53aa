{{- $name := include "layerhaul.name" . }}
{{- $shared := .Values.objectStore.url }}
{{- $scheme := .Values.tls.enabled | ternary "HTTPS" "HTTP" }}
apiVersion: v1
kind: ServiceAccount
{{ include "layerhaul.metadata" (list . "") }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "layerhaul.metadata" (list . "") }}
spec:
  replicas: {{ int .Values.replicaCount }}
  strategy:
    {{- if $shared }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    # One process holds a data directory.
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "layerhaul.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "layerhaul.serverLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # The settings that a running server cannot take up.
        checksum/restart: {{ list .Values.ipv6 .Values.objectStore.url | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "layerhaul.pod" (list . .Values) | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- if $shared }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "layerhaul.serverLabels" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: layerhaul
          {{- include "layerhaul.container" . | nindent 10 }}
          args: [serve, --config, /etc/layerhaul/config/config.yaml, --log-format, {{ .Values.logFormat }}]
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          {{- with .Values.objectStore.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: registry, containerPort: 5000}
            {{- if $shared }}
            - {name: replica, containerPort: 5001}
            {{- end }}
          # A start scans the volume, and may migrate the catalog.
          startupProbe:
            httpGet: {path: /healthz, port: registry, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: registry, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: registry, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if $shared }}
          lifecycle:
            # New connections still arrive until every node has dropped the endpoint.
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          {{- $cache := dict "requests" (dict "ephemeral-storage" .Values.storage.size) }}
          resources: {{ merge dict (.Values.resources | default dict) (empty $shared | ternary dict $cache) | toJson }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/layerhaul}
            - {name: config, mountPath: /etc/layerhaul/config, readOnly: true}
            - {name: admin, mountPath: /etc/layerhaul/admin, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/layerhaul/tls, readOnly: true}
            {{- end }}
            {{- if $shared }}
            - {name: database, mountPath: /etc/layerhaul/database, readOnly: true}
            {{- end }}
            {{- range $index, $secret := .Values.secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/layerhaul/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          {{- if $shared }}
          emptyDir: {sizeLimit: {{ .Values.storage.size }}}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Values.storage.existingClaim | default $name | quote }}}
          {{- end }}
        - name: config
          secret: {secretName: {{ $name }}-config}
        - name: admin
          secret:
            secretName: {{ include "layerhaul.adminSecret" . | quote }}
            items: [{key: token, path: token}]
        {{- if .Values.tls.enabled }}
        - name: tls
          secret:
            secretName: {{ include "layerhaul.tlsSecret" . | quote }}
            # Not the authority's key.
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
        {{- if $shared }}
        - name: database
          secret:
            secretName: {{ .Values.database.existingSecret | quote }}
            items: [{key: {{ .Values.database.key | quote }}, path: url}]
        {{- end }}
        {{- range $index, $secret := .Values.secrets }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
