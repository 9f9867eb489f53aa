{{/* Short enough to leave room for a suffix. */}}
{{- define "layerhaul.name" -}}
{{- $name := contains "layerhaul" .Release.Name | ternary .Release.Name (printf "%s-layerhaul" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "layerhaul.serviceHost" -}}
{{ include "layerhaul.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "layerhaul.adminSecret" -}}
{{ .Values.admin.existingSecret | default (printf "%s-admin" (include "layerhaul.name" .)) }}
{{- end }}

{{- define "layerhaul.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "layerhaul.name" .)) }}
{{- end }}

{{- define "layerhaul.instanceLabels" -}}
app.kubernetes.io/name: layerhaul
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "layerhaul.serverLabels" -}}
{{ include "layerhaul.instanceLabels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "layerhaul.nodeLabels" -}}
{{ include "layerhaul.instanceLabels" . }}
app.kubernetes.io/component: node
{{- end }}

{{- define "layerhaul.labels" -}}
{{ include "layerhaul.instanceLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root, a suffix for the name, and any maps of further labels. */}}
{{- define "layerhaul.metadata" -}}
{{- $ := first . -}}
{{- $labels := include "layerhaul.labels" $ | fromYaml -}}
{{- range slice . 2 }}{{ $labels = merge $labels (. | default dict) }}{{ end -}}
metadata:
  name: {{ include "layerhaul.name" $ }}{{ index . 1 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- end }}
