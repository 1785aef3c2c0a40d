# Alert rules for Prometheus. They assume that the scrape job is named zonecast.
# Page for `critical`, which is about a server. Open a ticket for `warning`, such as for a zone.
groups:
  - name: zonecast
    rules:
      - alert: ZonecastDown
        expr: up{job="zonecast"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer its scrape"

      - alert: ZonecastServerUnfit
        expr: zonecast_server_healthy == 0 unless zonecast_disk_full == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can answer for none of its zones"

      - alert: ZonecastZonesUnavailable
        expr: zonecast_zones_unavailable > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} zones answer SERVFAIL on {{ $labels.instance }}"

      - alert: ZonecastDiskFull
        expr: zonecast_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot store changes"

      - alert: ZonecastZonesBogus
        expr: zonecast_zones_bogus > 0
        labels: { severity: warning }
        annotations:
          summary: "Validators reject {{ $value }} zones on {{ $labels.instance }}"

      - alert: ZonecastSignaturesExpireSoon
        expr: zonecast_next_signature_expiry_seconds < 3 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A signature expires in {{ $value | humanizeDuration }} on {{ $labels.instance }}"

      - alert: ZonecastKeyStepWaitsForServer
        expr: zonecast_zones_key_step_waiting{for="servers"} > 0 and ignoring (for) zonecast_key_step_overdue_seconds > 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A secondary holds up the key rollover of {{ $value }} zones on {{ $labels.instance }}; `zonecast ctl zonestatus` names it"

      - alert: ZonecastKeyStepOverdue
        expr: zonecast_key_step_overdue_seconds > 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "A key step has waited {{ $value | humanizeDuration }} on {{ $labels.instance }}, perhaps for the parent's DS"

      - alert: ZonecastZoneExpiresSoon
        expr: zonecast_next_zone_expiry_seconds < 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A secondary zone expires in {{ $value | humanizeDuration }} on {{ $labels.instance }}"

      - alert: ZonecastNeedsAttention
        expr: zonecast_healthy == 0 and zonecast_server_healthy == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "`zonecast ctl status` on {{ $labels.instance }} names a problem, such as a stale or held zone"

      - alert: ZonecastOverloaded
        expr: rate(zonecast_udp_receive_drops_total[5m]) > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} loses {{ $value | humanize }} queries a second"

      - alert: ZonecastEvictsConnections
        expr: rate(zonecast_tcp_evictions_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is at its limit of TCP connections"

      - alert: ZonecastLimitsResponses
        expr: rate(zonecast_rrl_dropped_total[5m]) + rate(zonecast_rrl_slipped_total[5m]) > 100
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} limits {{ $value | humanize }} responses a second; its log names the prefixes"
