# What every layerhaul container has, alone or as a replica.
services:
  layerhaul:
    image: ${LAYERHAUL_IMAGE:-localhost/layerhaul}
    command: [serve, --config, /etc/layerhaul/config.yaml]
    restart: unless-stopped
    stop_grace_period: 45s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local
