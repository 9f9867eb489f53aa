# Prometheus alert rules. They expect the scrape job to be called layerhaul.
groups:
  - name: layerhaul
    rules:
      - alert: LayerhaulDown
        expr: absent(up{job="layerhaul"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No layerhaul answers.
          description: Pulls go to the origins, or fail where there is no fallback.

      - alert: LayerhaulInstanceDown
        expr: up{job="layerhaul"} == 0 and on (job) up{job="layerhaul"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Other instances still do.

      - alert: LayerhaulSharedStorageDown
        expr: layerhaul_shared_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the storage that replicas share."
          description: Its log says how the database or the bucket fails.

      - alert: LayerhaulUpstreamDown
        expr: layerhaul_upstream_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} does not answer."
          description: Held images are served, though their tags may be stale. Others fail. Run `layerhaul doctor`.

      - alert: LayerhaulUpstreamQuotaLow
        # The gauge keeps its last value, so it counts only while the upstream is in use.
        expr: layerhaul_upstream_quota_remaining < 10 and changes(layerhaul_upstream_quota_remaining[6h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} allows {{ $value }} more pulls."
          description: Give this upstream a login or a mirror.

      - alert: LayerhaulRequestsFailing
        # Errors include 401 and 404, of which every mirror has some.
        expr: |
          sum without (kind, result) (rate(layerhaul_requests_total{result="error"}[10m]))
            / sum without (kind, result) (rate(layerhaul_requests_total[10m])) > 0.5
          and sum without (kind, result) (increase(layerhaul_requests_total{result="error"}[10m])) > 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses or fails most requests."
          description: Its log has the cause of each.

      - alert: LayerhaulDownloadsFailing
        expr: increase(layerhaul_fills_total{result="failed"}[15m]) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Downloads keep failing on {{ $labels.instance }}."
          description: Its log has the cause of each.

      - alert: LayerhaulCannotStore
        expr: increase(layerhaul_fills_total{result="relayed"}[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} relays blobs that it cannot store."
          description: Each client costs a download. Raise cache.maxSize, release pins, or check the disk.

      - alert: LayerhaulDamagedFiles
        expr: increase(layerhaul_damaged_files_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found damaged files."
          description: Check the disk. `layerhaul verify` names what must be imported or pushed again.

      - alert: LayerhaulReloadFailed
        expr: increase(layerhaul_reloads_total{result="error"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a changed configuration in the last hour."
          description: It keeps the old settings, but would not start again until the file is mended.
