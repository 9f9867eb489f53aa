{{- if not (or .Values.objectStore.url .Values.storage.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "layerhaul.metadata" (list . "") }}
  annotations:
    # Pins, policies, and imported and pushed images cannot be fetched again.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.storage.size }}
{{- end }}
