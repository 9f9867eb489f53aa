# yaml-language-server: $schema=schema.json
# Sends public names to a company registry. Try: layerhaul resolve --config config/mapping.yaml --explain redis:7
upstreams:
  registry.corp.test: {}
registries:
  defaultRegistry: registry.corp.test
  defaultNamespace: misc
  registryConfig:
    - from: docker.io
      to: registry.corp.test
      namespaceMapping: {library: base}
    - from: quay.io
      to: registry.corp.test
      match: prometheus/(.+)
      replace: monitoring/$1
