{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- include "layerhaul.generateTls" . }}
apiVersion: v1
kind: Secret
{{ include "layerhaul.metadata" (list . "-tls") }}
  annotations:
    # It may be named as the existingSecret later.
    helm.sh/resource-policy: keep
type: kubernetes.io/tls
data: {{- toYaml .generatedTls | nindent 2 }}
{{- end }}
{{- with include "layerhaul.ca" . }}
---
apiVersion: v1
kind: ConfigMap
{{ include "layerhaul.metadata" (list $ "-ca") }}
data:
  ca.crt: {{ quote . }}
{{- end }}
