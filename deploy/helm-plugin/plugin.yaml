# Makes `layerhaul rewrite` a post-renderer for Helm 4. It runs the layerhaul on the PATH.
#
#   helm plugin install deploy/helm-plugin
#   helm template web ./chart --post-renderer layerhaul --post-renderer-args --via=hub.corp.test
apiVersion: v1
type: postrenderer/v1
name: layerhaul
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/rewrite.sh
