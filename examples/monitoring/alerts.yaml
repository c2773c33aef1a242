# Prometheus rules for the file that `kubeslice install --textfile FILE` has the timer write.
# The timer runs every 15 or 16 minutes, so `for: 20m` means two checks in a row.
groups:
  - name: kubeslice
    rules:
      - alert: KubesliceCheckError
        expr: kubeslice_check_findings{severity="error"} > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the error {{ $labels.code }}. Run `kubeslice check` there for the fix."

      - alert: KubesliceCheckIncomplete
        expr: |
          kubeslice_check_success == 0
            or kubeslice_check_findings{code="checks-left-out", severity="warning"} > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be checked in full. See `journalctl -u kubeslice-check` there."

      - alert: KubesliceMetricsStale
        expr: time() - kubeslice_check_timestamp_seconds > 50 * 60
        # After a long shutdown, the first check comes 5 minutes into the boot.
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has missed three checks. See `systemctl status kubeslice-check.timer` there."

      - alert: KubesliceMetricsGone
        # A node that is down has no node_exporter metrics either, and so stays quiet here.
        expr: |
          (max_over_time(kubeslice_check_success[6h]) unless kubeslice_check_success)
            and on (job, instance) node_textfile_scrape_error
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "node_exporter on {{ $labels.instance }} no longer finds kubeslice's file, or cannot read it."

      - alert: KubesliceDaemonsUnprotected
        # The disk is left out, because most disks ignore I/O weights until their scheduler is changed.
        expr: kubeslice_protected{resource!="disk"} == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The daemons on {{ $labels.instance }} lack {{ $labels.resource }} protection. Run `kubeslice check` there."

      - alert: KubesliceReservationExceeded
        # The working set would include page cache, which a reservation need not cover.
        expr: |
          kubeslice_memory_rss_bytes{role=~".+-reserved"} / (kubeslice_memory_reserved_bytes > 0) > 0.95
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its {{ $labels.role }} memory. Run `kubeslice recommend --measured` there."

      - alert: KubesliceDaemonKilled
        expr: increase(kubeslice_oom_kills_total{role=~".+-reserved"}[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The OOM killer ended a process in {{ $labels.cgroup }} on {{ $labels.instance }}."

      - alert: KubesliceDaemonsStalled
        # The counter moves once for each check, so the window has to span several.
        expr: |
          rate(kubeslice_pressure_stalled_seconds_total{role=~".+-reserved", resource="memory", extent="full"}[1h]) > 0.05
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} on {{ $labels.instance }} stood still for over 5% of the last hour, waiting for memory."
