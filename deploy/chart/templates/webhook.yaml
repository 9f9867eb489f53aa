{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "layerhaul.name" . }}.{{ .Release.Namespace }}
  labels: {{- include "layerhaul.labels" . | nindent 4 }}
webhooks:
  - name: images.layerhaul.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: {{ .Release.Namespace | quote }}
        name: {{ include "layerhaul.name" . }}
        port: {{ int .Values.service.port }}
        path: /admission
      {{- with include "layerhaul.ca" . }}
      caBundle: {{ b64enc . }}
      {{- end }}
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: None
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          # The mirror's own Pods must not pull through it.
          values: {{ append (.Values.webhook.skipNamespaces | default list) .Release.Namespace | uniq | sortAlpha | toJson }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/ephemeralcontainers]
{{- end }}
