{{/* What the generated certificate is for, separated by spaces. */}}
{{- define "layerhaul.tlsHosts" -}}
{{- $name := include "layerhaul.name" . -}}
{{- $service := include "layerhaul.serviceHost" . -}}
{{- $hosts := list $name (printf "%s.%s" $name .Release.Namespace) $service (printf "%s.cluster.local" $service) -}}
{{- $hosts = concat $hosts (list "localhost" "127.0.0.1" .Values.service.clusterIP) .Values.tls.hosts -}}
{{- range list .Values.nodes.mirrorUrl (.Values.config.externalUrl | default "") (printf "//%s" .Values.webhook.via) -}}
{{- $hosts = append $hosts (urlParse .).hostname -}}
{{- end -}}
{{- $hosts | compact | uniq | sortAlpha | join " " -}}
{{- end }}

{{/*
Sets .generatedTls to a Secret's data, once for all templates. An upgrade keeps the authority, which
clients trust, and keeps the certificate too unless its hosts have changed.
*/}}
{{- define "layerhaul.generateTls" -}}
{{- if not (hasKey . "generatedTls") -}}
{{- $data := lookup "v1" "Secret" .Release.Namespace (include "layerhaul.tlsSecret" .) | dig "data" dict -}}
{{- $hosts := include "layerhaul.tlsHosts" . -}}
{{- if not (hasKey $data "ca.key") -}}
{{- $ca := genCA (printf "%s authority" (include "layerhaul.name" .)) 3650 -}}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "ca.key" (b64enc $ca.Key) -}}
{{- end -}}
{{- if ne (get $data "hosts") (b64enc $hosts) -}}
{{- $addresses := list -}}
{{- $names := list -}}
{{- range splitList " " $hosts -}}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end -}}
{{- end -}}
{{- $ca := buildCustomCert (get $data "ca.crt") (get $data "ca.key") -}}
{{- $leaf := genSignedCert (include "layerhaul.name" .) $addresses $names 3650 $ca -}}
{{- $data = merge (dict "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) "hosts" (b64enc $hosts)) $data -}}
{{- end -}}
{{- $_ := set . "generatedTls" $data -}}
{{- end -}}
{{- end }}

{{/* In PEM. It is empty without TLS, and for a public authority. */}}
{{- define "layerhaul.ca" -}}
{{- if and .Values.tls.enabled .Values.tls.existingSecret -}}
{{- .Values.tls.ca -}}
{{- else if .Values.tls.enabled -}}
{{- include "layerhaul.generateTls" . -}}
{{- get .generatedTls "ca.crt" | b64dec -}}
{{- end -}}
{{- end }}
