{{- $any := .Values.ipv6 | ternary "[::]" "0.0.0.0" }}
{{- $config := deepCopy .Values.config }}
{{- $_ := set $config "listen" (printf "%s:5000" $any) }}
{{- $_ = set $config "dataDir" "/var/lib/layerhaul" }}
{{- $_ = set $config "admin" (dict "tokenFile" "/etc/layerhaul/admin/token") }}

{{- /* layerhaul's own default looks at the file system, which an emptyDir shares with its node. */}}
{{- $size := .Values.storage.size }}
{{- $mebibytes := mul (regexFind "[0-9]+" $size) (hasSuffix "Ti" $size | ternary 1048576 1024) }}
{{- $cache := dict "maxSize" (printf "%dMiB" (div (mul $mebibytes 85) 100)) }}
{{- $_ = set $config "cache" (merge ($config.cache | default dict) $cache) }}

{{- if .Values.tls.enabled }}
{{- $files := dict "certFile" "/etc/layerhaul/tls/tls.crt" "keyFile" "/etc/layerhaul/tls/tls.key" }}
{{- $_ = set $config "tls" (merge $files ($config.tls | default dict)) }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- $admission := dict }}
{{- range $key, $value := pick .Values.webhook "via" "pullSecret" }}
{{- if $value }}{{ $_ = set $admission $key $value }}{{ end }}
{{- end }}
{{- $_ = set $config "admission" $admission }}
{{- end }}

{{- if .Values.objectStore.url }}
{{- $store := pick .Values.objectStore "url" }}
{{- with .Values.objectStore.maxSize }}{{ $_ = set $store "maxSize" . }}{{ end }}
{{- $_ = set $config "objectStore" $store }}
{{- $_ = set $config "database" (dict "urlFile" "/etc/layerhaul/database/url") }}
{{- $_ = set $config "replica" (dict "listen" (printf "%s:5001" $any)) }}
{{- end }}
apiVersion: v1
kind: Secret
{{ include "layerhaul.metadata" (list . "-config") }}
data:
  config.yaml: {{ toYaml $config | b64enc }}
