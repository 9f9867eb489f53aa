# yaml-language-server: $schema=schema.json
# A containerd mirror for a cluster's nodes. Pods' own pull secrets work with no further setting.
listen: 0.0.0.0:5000
dataDir: /var/lib/layerhaul
upstreams:
  docker.io:
    mirrors:
      - url: https://mirror.gcr.io
  ghcr.io: {}
  quay.io: {}
  registry.k8s.io:
    immutableTags: ["v*"]
cache:
  maxSize: 200GiB
access:
  - networks: [10.0.0.0/8, 127.0.0.1]
    allow: [pull]
