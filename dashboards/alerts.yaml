# Alert rules for Prometheus or vmalert, on what `logger=otel` sends. See docs/otel.md.
groups:
  - name: burn-telemetry
    rules:
      - alert: RunDied
        # It never said that it ended, and its heartbeat has stopped.
        expr: >-
          last_over_time(run_status{status="running"}[7d]) == 1
          and on (run_id, run_rank) last_over_time(run_heartbeat[1d])
          unless on (run_id, run_rank) last_over_time(run_heartbeat[3m])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run_name }} (rank {{ $labels.run_rank }}) has no heartbeat"
      - alert: RunStalled
        # It is alive, and has not logged. Make both 30m longer than your evaluations take.
        # The steps of a rank that sends through rank 0, and so has no status, count too.
        expr: >-
          last_over_time(run_status{status="running"}[7d]) == 1
          and on (run_id, run_rank) last_over_time(run_heartbeat[3m])
          and on (run_id, run_rank) last_over_time(run_heartbeat[3m] offset 30m)
          unless on (run_id, run_rank) last_over_time(run_step[30m])
          unless on (run_id) (
            last_over_time(run_step[30m]) unless on (run_id, run_rank) last_over_time(run_status[7d])
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run_name }} (rank {{ $labels.run_rank }}) has no step for 30 minutes"
      - alert: RunNonFinite
        # Each minute for five, so that one overflow under mixed precision does not count.
        expr: last_over_time(run_non_finite[1m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} of {{ $labels.run_name }} is not finite at step {{ $value }}"
      - alert: RunFailed
        expr: last_over_time(run_status{status=~"failed|killed"}[1h]) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run_name }} ended as {{ $labels.status }}"
