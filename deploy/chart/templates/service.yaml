{{- $service := .Values.service }}
{{- $forNodes := and .Values.nodes.enabled (not .Values.nodes.mirrorUrl) }}
{{- $type := $service.type | default ($forNodes | ternary "NodePort" "ClusterIP") }}
apiVersion: v1
kind: Service
{{ include "layerhaul.metadata" (list . "" (include "layerhaul.serverLabels" . | fromYaml)) }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $type }}
  {{- with $service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "layerhaul.serverLabels" . | nindent 4 }}
  ports:
    - name: registry
      port: {{ int $service.port }}
      targetPort: registry
      appProtocol: {{ .Values.tls.enabled | ternary "https" "http" }}
      {{- if or $forNodes (eq $type "NodePort") }}
      nodePort: {{ int $service.nodePort }}
      {{- end }}
