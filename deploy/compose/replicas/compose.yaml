# Two replicas, on ports 5000 and 5010, that share PostgreSQL and an S3 bucket.
# They serve this machine alone, unless LAYERHAUL_BIND names another address, such as 0.0.0.0.
name: layerhaul-replicas

x-replica: &replica
  extends: {file: ../service.yaml, service: layerhaul}
  environment:
    PGPASSWORD: &database-password ${POSTGRES_PASSWORD:?choose a password}
    AWS_ACCESS_KEY_ID: layerhaul
    AWS_SECRET_ACCESS_KEY: &s3-password ${S3_PASSWORD:?choose a password of 8 characters or more}
    AWS_ENDPOINT: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
  depends_on:
    postgres: {condition: service_healthy}
    minio: {condition: service_healthy}

services:
  first:
    <<: *replica
    build: {context: ../../.., dockerfile: deploy/image/Dockerfile}
    ports: ["${LAYERHAUL_BIND:-127.0.0.1}:5000:5000"]
    volumes: ["./config:/etc/layerhaul:ro", "first:/var/lib/layerhaul"]
  second:
    <<: *replica
    ports: ["${LAYERHAUL_BIND:-127.0.0.1}:5010:5000"]
    volumes: ["./config:/etc/layerhaul:ro", "second:/var/lib/layerhaul"]

  postgres:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: layerhaul
      POSTGRES_PASSWORD: *database-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that initialises the database answers on the socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=layerhaul]
      interval: 2s
      retries: 30

  minio:
    image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z
    restart: unless-stopped
    # A directory at the top is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/layerhaul && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: layerhaul
      MINIO_ROOT_PASSWORD: *s3-password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30

volumes:
  first:
  second:
  postgres:
  minio:
