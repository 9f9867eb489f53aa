# yaml-language-server: $schema=schema.json
# Keeps the three newest releases of an image pinned, for Linux nodes and for one Windows runtime class.
runtimeClasses:
  wcow-2022: windows(10.0.20348)/amd64
preheat:
  bandwidth: 50MiB
  policies:
    - name: pause
      trigger: {type: cron, trigger_setting: {cron: "0 3 * * *"}}
      filters:
        - {type: repository, value: registry.k8s.io/pause}
        - {type: semver, value: ">=3.9"}
        - {type: newest, value: 3}
      platforms: [linux/amd64]
      runtime_classes: [wcow-2022]
      pin: true
