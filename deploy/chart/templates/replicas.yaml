{{- /* On a lone Pod, a budget would either protect nothing or block every drain. */}}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicaCount) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "layerhaul.metadata" (list . "") }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "layerhaul.serverLabels" . | nindent 6 }}
{{- end }}
{{- if and .Values.networkPolicy.enabled .Values.objectStore.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "layerhaul.metadata" (list . "") }}
spec:
  podSelector:
    matchLabels: {{- include "layerhaul.serverLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5000}]
    - ports: [{port: 5001}]
      from:
        - podSelector:
            matchLabels: {{- include "layerhaul.serverLabels" . | nindent 14 }}
{{- end }}
