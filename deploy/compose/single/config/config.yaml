# yaml-language-server: $schema=../../../../config/schema.json
# Changes take effect when this file is saved.
listen: 0.0.0.0:5000
cache:
  maxSize: 50GiB
