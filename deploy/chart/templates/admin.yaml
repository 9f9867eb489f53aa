{{- if not .Values.admin.existingSecret }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "layerhaul.adminSecret" .) }}
apiVersion: v1
kind: Secret
{{ include "layerhaul.metadata" (list . "-admin") }}
  annotations:
    # It may be named as the existingSecret later.
    helm.sh/resource-policy: keep
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
