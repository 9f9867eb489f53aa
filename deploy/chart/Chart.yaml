apiVersion: v2
name: layerhaul
description: An OCI registry pull-through proxy
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep action of preStop.
kubeVersion: ">=1.30.0-0"
keywords: [oci, registry, containerd, mirror, cache]
