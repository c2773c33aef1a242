# promtool test rules alerts-test.yaml
# In each case the alert fires for the node called "bad", and stays quiet for the others.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'kubeslice_check_findings{instance="bad", code="drift", severity="error"}', values: 1x60}
      - {series: 'kubeslice_check_findings{instance="warned", code="little-left", severity="warning"}', values: 1x60}
      - {series: 'kubeslice_check_findings{instance="mended", code="drift", severity="error"}', values: 1x16 stale}
    alert_rule_test:
      - {alertname: KubesliceCheckError, eval_time: 16m, exp_alerts: []}
      - alertname: KubesliceCheckError
        eval_time: 21m
        exp_alerts:
          - exp_labels: {instance: bad, code: drift, severity: warning}
            exp_annotations: {summary: "bad has the error drift. Run `kubeslice check` there for the fix."}

  - interval: 1m
    input_series:
      - {series: 'kubeslice_check_success{instance="bad"}', values: 0x30 1x60}
      - {series: 'kubeslice_check_findings{instance="bad", code="checks-left-out", severity="warning"}', values: _x31 1x60}
      - {series: 'kubeslice_check_success{instance="good"}', values: 1x90}
      - {series: 'kubeslice_check_findings{instance="good", code="checks-left-out", severity="info"}', values: 1x90}
    alert_rule_test:
      - {alertname: KubesliceCheckIncomplete, eval_time: 16m, exp_alerts: []}
      - alertname: KubesliceCheckIncomplete
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: &incomplete {summary: "bad cannot be checked in full. See `journalctl -u kubeslice-check` there."}
      - alertname: KubesliceCheckIncomplete
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: bad, code: checks-left-out, severity: warning}
            exp_annotations: *incomplete

  - interval: 1m
    input_series:
      - {series: 'kubeslice_check_timestamp_seconds{instance="bad"}', values: 0x70}
      - {series: 'kubeslice_check_timestamp_seconds{instance="good"}', values: 0x15 960x15 1920x15 2880x15 3840x15}
    alert_rule_test:
      - {alertname: KubesliceMetricsStale, eval_time: 55m, exp_alerts: []}
      - alertname: KubesliceMetricsStale
        eval_time: 62m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad has missed three checks. See `systemctl status kubeslice-check.timer` there."}

  - interval: 1m
    input_series:
      - {series: 'kubeslice_check_success{instance="bad"}', values: 1x10 stale}
      - {series: 'node_textfile_scrape_error{instance="bad"}', values: 0x10 1x50}
      - {series: 'kubeslice_check_success{instance="good"}', values: 1x60}
      - {series: 'node_textfile_scrape_error{instance="good"}', values: 1x60}
      - {series: 'kubeslice_check_success{instance="down"}', values: 1x10 stale}
      - {series: 'node_textfile_scrape_error{instance="down"}', values: 0x10 stale}
      - {series: 'node_textfile_scrape_error{instance="never-installed"}', values: 0x60}
    alert_rule_test:
      - {alertname: KubesliceMetricsGone, eval_time: 25m, exp_alerts: []}
      - alertname: KubesliceMetricsGone
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "node_exporter on bad no longer finds kubeslice's file, or cannot read it."}

  - interval: 1m
    input_series:
      - {series: 'kubeslice_protected{instance="bad", resource="memory"}', values: 0x70}
      - {series: 'kubeslice_protected{instance="good", resource="memory"}', values: 1x70}
      - {series: 'kubeslice_protected{instance="good", resource="disk"}', values: 0x70}
    alert_rule_test:
      - {alertname: KubesliceDaemonsUnprotected, eval_time: 50m, exp_alerts: []}
      - alertname: KubesliceDaemonsUnprotected
        eval_time: 65m
        exp_alerts:
          - exp_labels: {instance: bad, resource: memory, severity: info}
            exp_annotations: {summary: "The daemons on bad lack memory protection. Run `kubeslice check` there."}

  - interval: 1m
    input_series:
      - {series: 'kubeslice_memory_rss_bytes{instance="bad", role="kube-reserved"}', values: 980x30}
      - {series: 'kubeslice_memory_reserved_bytes{instance="bad", role="kube-reserved"}', values: 1000x30}
      - {series: 'kubeslice_memory_rss_bytes{instance="good", role="kube-reserved"}', values: 940x30}
      - {series: 'kubeslice_memory_reserved_bytes{instance="good", role="kube-reserved"}', values: 1000x30}
      - {series: 'kubeslice_memory_rss_bytes{instance="good", role="system-reserved"}', values: 500x30}
      - {series: 'kubeslice_memory_reserved_bytes{instance="good", role="system-reserved"}', values: 0x30}
      - {series: 'kubeslice_memory_rss_bytes{instance="good", role="pod"}', values: 2000x30}
      - {series: 'kubeslice_memory_reserved_bytes{instance="good", role="pod"}', values: 1000x30}
    alert_rule_test:
      - {alertname: KubesliceReservationExceeded, eval_time: 16m, exp_alerts: []}
      - alertname: KubesliceReservationExceeded
        eval_time: 21m
        exp_alerts:
          - exp_labels: {instance: bad, role: kube-reserved, severity: warning}
            exp_annotations: {summary: "bad uses 98% of its kube-reserved memory. Run `kubeslice recommend --measured` there."}

  - interval: 1m
    input_series:
      - {series: 'kubeslice_oom_kills_total{instance="bad", role="kube-reserved", cgroup="/podruntime.slice"}', values: 0x15 1x60}
      - {series: 'kubeslice_oom_kills_total{instance="long-ago", role="kube-reserved"}', values: 3x75}
      - {series: 'kubeslice_oom_kills_total{instance="rebooted", role="kube-reserved"}', values: 3x15 0x60}
      - {series: 'kubeslice_oom_kills_total{instance="good", role="pods"}', values: 0+1x75}
    alert_rule_test:
      - alertname: KubesliceDaemonKilled
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: bad, role: kube-reserved, cgroup: /podruntime.slice, severity: critical}
            exp_annotations: {summary: The OOM killer ended a process in /podruntime.slice on bad.}
      - {alertname: KubesliceDaemonKilled, eval_time: 50m, exp_alerts: []}

  - interval: 1m
    input_series:
      - series: 'kubeslice_pressure_stalled_seconds_total{instance="bad", role="system-reserved", cgroup="/system.slice", resource="memory", extent="full"}'
        values: 0x15 100x15 200x15 300x15
      - series: 'kubeslice_pressure_stalled_seconds_total{instance="good", role="system-reserved", resource="memory", extent="full"}'
        values: 0x15 30x15 60x15 90x15
      - series: 'kubeslice_pressure_stalled_seconds_total{instance="good", role="system-reserved", resource="memory", extent="some"}'
        values: 0x15 100x15 200x15 300x15
    alert_rule_test:
      - {alertname: KubesliceDaemonsStalled, eval_time: 20m, exp_alerts: []}
      - alertname: KubesliceDaemonsStalled
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: bad, role: system-reserved, cgroup: /system.slice, resource: memory, extent: full, severity: warning}
            exp_annotations: {summary: "/system.slice on bad stood still for over 5% of the last hour, waiting for memory."}
