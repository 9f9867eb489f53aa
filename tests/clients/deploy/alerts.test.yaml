# Cases for `promtool test rules`. Each has a sample a minute, and lists what fires after 45 of them.
rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
tests:
  - name: a healthy mirror, with some 404s and a quota that was low long ago
    interval: 1m
    input_series:
      - {series: 'up{job="layerhaul",instance="a"}', values: 1x45}
      - {series: 'layerhaul_shared_up{service="database"}', values: 1x45}
      - {series: 'layerhaul_upstream_up{upstream="docker.io"}', values: 1x35 0x5 1x3}
      - {series: 'layerhaul_upstream_quota_remaining{upstream="docker.io"}', values: 3x45}
      - {series: 'layerhaul_requests_total{kind="blob",result="hit"}', values: 0+100x45}
      - {series: 'layerhaul_requests_total{kind="manifest",result="error"}', values: 0+20x45}
      - {series: 'layerhaul_fills_total{result="stored"}', values: 0+10x45}
      - {series: 'layerhaul_fills_total{result="failed"}', values: 0x20 1x24}
      - {series: 'layerhaul_fills_total{result="relayed"}', values: 0x5 1x39}
      - {series: 'layerhaul_damaged_files_total', values: 2x45}
      - {series: 'layerhaul_reloads_total{result="ok"}', values: 0+1x45}
    promql_expr_test:
      - &firing
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: []

  - name: the only instance is down
    interval: 1m
    input_series:
      - {series: 'up{job="layerhaul",instance="a"}', values: 1x10 0x34}
    promql_expr_test:
      - <<: *firing
        exp_samples:
          - {labels: '{alertname="LayerhaulDown"}', value: 1}

  - name: every other fault
    interval: 1m
    input_series:
      - {series: 'up{job="layerhaul",instance="a"}', values: 1x45}
      - {series: 'up{job="layerhaul",instance="b"}', values: 0x45}
      - {series: 'layerhaul_shared_up{service="database"}', values: 0x45}
      - {series: 'layerhaul_upstream_up{upstream="docker.io"}', values: 0x45}
      - {series: 'layerhaul_upstream_quota_remaining{upstream="docker.io"}', values: 45-1x45}
      - {series: 'layerhaul_requests_total{kind="blob",result="hit"}', values: 0+10x45}
      - {series: 'layerhaul_requests_total{kind="manifest",result="error"}', values: 0+20x45}
      - {series: 'layerhaul_fills_total{result="failed"}', values: 0+1x45}
      - {series: 'layerhaul_fills_total{result="relayed"}', values: 0+1x45}
      - {series: 'layerhaul_damaged_files_total', values: 0x40 1x4}
      - {series: 'layerhaul_reloads_total{result="error"}', values: 0x40 1x4}
    promql_expr_test:
      - <<: *firing
        exp_samples:
          - {labels: '{alertname="LayerhaulInstanceDown"}', value: 1}
          - {labels: '{alertname="LayerhaulSharedStorageDown"}', value: 1}
          - {labels: '{alertname="LayerhaulUpstreamDown"}', value: 1}
          - {labels: '{alertname="LayerhaulUpstreamQuotaLow"}', value: 1}
          - {labels: '{alertname="LayerhaulRequestsFailing"}', value: 1}
          - {labels: '{alertname="LayerhaulDownloadsFailing"}', value: 1}
          - {labels: '{alertname="LayerhaulCannotStore"}', value: 1}
          - {labels: '{alertname="LayerhaulDamagedFiles"}', value: 1}
          - {labels: '{alertname="LayerhaulReloadFailed"}', value: 1}
