{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "layerhaul.metadata" (list . "" $monitoring.labels) }}
spec:
  # The alerts look for job="layerhaul", whatever the release is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "layerhaul.serverLabels" . | nindent 6 }}
  endpoints:
    - port: registry
      path: /metrics
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ and .Values.tls.existingSecret (first .Values.tls.hosts) | default (include "layerhaul.serviceHost" .) | quote }}
        {{- if include "layerhaul.ca" . }}
        ca:
          configMap: {name: {{ include "layerhaul.name" . }}-ca, key: ca.crt}
        {{- end }}
      {{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "layerhaul.metadata" (list . "" $monitoring.labels) }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "layerhaul.metadata" (list . "-grafana" $monitoring.labels (dict "grafana_dashboard" "1")) }}
data:
  layerhaul.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
