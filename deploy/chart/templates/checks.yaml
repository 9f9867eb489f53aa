{{- /* What the schema cannot say, or not with a reason. */ -}}
{{- with .Values }}

{{- if not .image.repository }}
{{- fail "set image.repository to where you pushed the image, such as registry.corp.test/layerhaul" }}
{{- end }}

{{- $owned := dict "listen" "service.port" "dataDir" "storage" "admin" "admin" "admission" "webhook" }}
{{- $owned = merge $owned (dict "objectStore" "objectStore" "database" "database" "replica" "replicaCount") }}
{{- range $key, $value := $owned }}
{{- if hasKey $.Values.config $key }}
{{- fail (printf "the chart sets config.%s; use the value %s instead" $key $value) }}
{{- end }}
{{- end }}

{{- if and .config.tls (or (not .tls.enabled) (pick .config.tls "certFile" "keyFile")) }}
{{- fail "config.tls takes only clientCaFile, and needs tls.enabled; the value tls sets the rest" }}
{{- end }}

{{- if ne (empty .objectStore.url) (empty .database.existingSecret) }}
{{- fail "set both objectStore.url and database.existingSecret, or neither" }}
{{- end }}
{{- if and (gt (int .replicaCount) 1) (not .objectStore.url) }}
{{- fail "more than one replica needs objectStore.url and database.existingSecret" }}
{{- end }}
{{- if and .objectStore.url (or .storage.existingClaim .storage.storageClass) }}
{{- fail "replicas cache in an emptyDir; leave out storage.existingClaim and storage.storageClass" }}
{{- end }}

{{- if and (not .tls.enabled) (or .tls.existingSecret .tls.hosts) }}
{{- fail "tls.existingSecret and tls.hosts need tls.enabled" }}
{{- end }}
{{- if and .tls.ca (not .tls.existingSecret) }}
{{- fail "tls.ca is the authority behind tls.existingSecret, which is not set" }}
{{- end }}
{{- if and .webhook.enabled (not .tls.enabled) }}
{{- fail "Kubernetes calls webhooks only over HTTPS; set tls.enabled" }}
{{- end }}

{{- if and .nodes.enabled (not .nodes.mirrorUrl) }}
{{- if or .tls.enabled .ipv6 }}
{{- fail "with tls or ipv6, set nodes.mirrorUrl, such as to the address in service.clusterIP" }}
{{- end }}
{{- if eq .service.type "ClusterIP" }}
{{- fail "nodes cannot resolve a Service's name; set nodes.mirrorUrl, or leave out service.type" }}
{{- end }}
{{- end }}

{{- if and .nodes.enabled (not .nodes.fallback) }}
{{- $hub := "^((index|registry-1)\\.docker\\.io|registry\\.hub\\.docker\\.com)$" }}
{{- $own := splitList "/" .image.repository | first | lower }}
{{- $own = regexMatch "[.:]|^localhost$" $own | ternary (regexReplaceAll $hub $own "docker.io") "docker.io" }}
{{- $mirrored := list }}
{{- range .nodes.registries }}{{ $mirrored = append $mirrored (regexReplaceAll $hub (lower .) "docker.io") }}{{ end }}
{{- if or (not $mirrored) (has $own $mirrored) }}
{{- fail (printf "without nodes.fallback, the mirror could not pull its own image; list nodes.registries, without %s" $own) }}
{{- end }}
{{- end }}

{{- end }}
