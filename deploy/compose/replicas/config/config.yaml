# yaml-language-server: $schema=../../../../config/schema.json
# Both replicas read this file. Their passwords come from the environment.
listen: 0.0.0.0:5000
replica:
  listen: 0.0.0.0:5001
database:
  url: postgres://layerhaul@postgres/layerhaul
objectStore:
  url: s3://layerhaul
  maxSize: 200GiB
cache:
  maxSize: 20GiB
