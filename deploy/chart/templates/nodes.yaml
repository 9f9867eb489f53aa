{{- if .Values.nodes.enabled }}
{{- $nodes := .Values.nodes }}
{{- $ca := include "layerhaul.ca" . }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "layerhaul.metadata" (list . "-node") }}
spec:
  selector:
    matchLabels: {{- include "layerhaul.nodeLabels" . | nindent 6 }}
  updateStrategy:
    # The new Pod pulls its image, and waits for the old one to undo its change.
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "layerhaul.nodeLabels" . | nindent 8 }}
      {{- with $ca }}
      annotations:
        checksum/ca: {{ sha256sum . | quote }}
      {{- end }}
    spec:
      {{- include "layerhaul.pod" (list . $nodes) | nindent 6 }}
      containers:
        - name: setup
          {{- include "layerhaul.container" . | nindent 10 }}
          args:
            - setup
            - containerd
            - --write
            - --hold
            - --path=/host/certs.d
            {{- /* Only kube-proxy's iptables mode serves a NodePort on loopback. */}}
            - {{ $nodes.mirrorUrl | default (printf "http://$(NODE_IP):%d" (int .Values.service.nodePort)) | printf "--mirror=%s" | quote }}
            {{- range $nodes.registries }}
            - --registry={{ . }}
            {{- end }}
            {{- if not $nodes.fallback }}
            - --no-fallback
            {{- end }}
            {{- if $ca }}
            - --ca=/etc/layerhaul/ca/ca.crt
            {{- end }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          resources: {{ toJson $nodes.resources }}
          volumeMounts:
            - {name: hosts, mountPath: /host/certs.d}
            {{- if $ca }}
            - {name: ca, mountPath: /etc/layerhaul/ca, readOnly: true}
            {{- end }}
      volumes:
        - name: hosts
          hostPath: {path: {{ quote $nodes.hostsDir }}, type: DirectoryOrCreate}
        {{- if $ca }}
        - name: ca
          configMap: {name: {{ include "layerhaul.name" . }}-ca}
        {{- end }}
{{- end }}
