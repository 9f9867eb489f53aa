# One node. It serves this machine alone, unless LAYERHAUL_BIND names another address, such as 0.0.0.0.
name: layerhaul
services:
  layerhaul:
    extends: {file: ../service.yaml, service: layerhaul}
    build: {context: ../../.., dockerfile: deploy/image/Dockerfile}
    ports: ["${LAYERHAUL_BIND:-127.0.0.1}:5000:5000"]
    volumes:
      # The directory, since a mounted file would not follow an editor that replaces it.
      - ./config:/etc/layerhaul:ro
      - data:/var/lib/layerhaul
volumes:
  data:
