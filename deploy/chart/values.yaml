image:
  # Required: where you pushed the image. Nodes must reach it without this mirror.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# layerhaul's own configuration, but for the keys that the values below set. It is kept in a Secret,
# and running Pods take up a change within about a minute.
config: {}

# Names of Secrets for `config` to refer to, as in `passwordFile: /etc/layerhaul/secrets/NAME/KEY`.
secrets: []

admin:
  # A Secret with the key `token`. Default: one is generated, and kept across upgrades.
  existingSecret: ""

storage:
  # A single node's volume, or each replica's emptyDir. cache.maxSize defaults to 85% of it.
  size: 50Gi
  # Default: the cluster's default class.
  storageClass: ""
  # Use this claim, whose size `size` must state.
  existingClaim: ""

# More than one needs objectStore and database.
replicaCount: 1
objectStore:
  # Such as s3://bucket/prefix.
  url: ""
  # Default: 1TiB.
  maxSize: ""
  # A Secret of AWS_* variables. Leave it out where the ServiceAccount has a cloud role.
  existingSecret: ""
database:
  # A Secret that holds a postgres:// URL.
  existingSecret: ""
  key: url
# These two apply to replicas only.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
networkPolicy:
  # Lets only replicas reach each other's internal port.
  enabled: true

service:
  # Default: ClusterIP, or NodePort if `nodes` has no mirrorUrl.
  type: ""
  port: 5000
  nodePort: 30500
  clusterIP: ""
  annotations: {}
# Listen on IPv6 as well as IPv4.
ipv6: false

tls:
  enabled: false
  # A kubernetes.io/tls Secret. Default: an authority and a certificate are generated, for ten years.
  existingSecret: ""
  # The authority behind existingSecret, in PEM, unless it is a public one.
  ca: ""
  # Further names and addresses for the generated certificate. With existingSecret, the first is the name
  # that Prometheus expects in it, by default the Service's.
  hosts: []

# Renames the images of new Pods. It needs tls.
webhook:
  enabled: false
  # The mirror's host as nodes reach it. Default: config.rewrite.via; with neither, names are only mapped.
  via: ""
  pullSecret: ""
  # The release's own namespace is always skipped.
  skipNamespaces: [kube-system]

# A DaemonSet that points each node's containerd at the mirror, and undoes that when it is removed.
# It runs as root with a hostPath, so its namespace must allow privileged Pods.
nodes:
  enabled: false
  # The directory that containerd's config_path already names.
  hostsDir: /etc/containerd/certs.d
  # How nodes reach the mirror. Default: service.nodePort on each node's own IPv4 address. tls needs it set.
  mirrorUrl: ""
  # Default: every registry.
  registries: []
  # false fails a pull rather than go to the origin, and needs `registries`.
  fallback: true
  resources:
    requests: {cpu: 1m, memory: 16Mi}
    limits: {memory: 64Mi}
  podSecurityContext:
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  priorityClassName: ""

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three, such as the `release` label that your Prometheus selects.
  labels: {}

serviceAccount:
  annotations: {}
# Further variables, such as HTTPS_PROXY or RUST_LOG, as in a container's `env`.
env: []
logFormat: text
resources:
  requests: {cpu: 100m, memory: 256Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
# It covers preStop's 5 seconds and config.timeouts.shutdown.
terminationGracePeriodSeconds: 45
podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""
