# Prometheus alert rules. Each has a test in alerts_test.yml, and an entry in docs/runbook.md.
# The links lead to the gateway's own copy of that. `build.py --runbook URL` points them elsewhere.
groups:
  - name: exeat-gateway
    rules:
      - alert: ExeatDown
        expr: |
          up{job="exeat"} == 0
          or (up == 0 and on (job, instance) last_over_time(exeat_build_info[1d]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          # Its own runbook may be down with it.
          description: Run `exeat status`. If no gateway runs, its last log line says why.
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatdown"

      - alert: ExeatPolicyRejected
        expr: exeat_policy_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected its new policy, and keeps the old one"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatpolicyrejected"

      - alert: ExeatOverloaded
        expr: sum by (job, instance, cause) (increase(exeat_shed_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is shedding load ({{ $labels.cause }})"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatoverloaded"

      - alert: ExeatCertificateExpiring
        expr: exeat_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} has under 14 days left"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatcertificateexpiring"

      - alert: ExeatKeyExpiring
        expr: exeat_key_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Key {{ $labels.key_id }} of agent {{ $labels.agent }} expires within 7 days"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatkeyexpiring"

  - name: exeat-ledger
    rules:
      # The second half catches a failure that came and went between two scrapes.
      - alert: ExeatLedgerUnavailable
        expr: |
          min by (job, instance) (exeat_ledger_available) == 0
          or sum by (job, instance) (increase(exeat_refusals_total{reason="ledger_unavailable"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses calls because it cannot write its ledger"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatledgerunavailable"

      - alert: ExeatDiskLow
        expr: exeat_ledger_disk_free_bytes / exeat_ledger_disk_size_bytes < 0.05
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The ledger's disk on {{ $labels.instance }} has under 5% left"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatdisklow"

      - alert: ExeatDiskFilling
        expr: predict_linear(exeat_ledger_disk_free_bytes[3h], 86400) < 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The ledger's disk on {{ $labels.instance }} will be full within a day"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatdiskfilling"

      - alert: ExeatLedgerSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(exeat_ledger_sync_duration_seconds_bucket[5m]))
          ) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "On {{ $labels.instance }}, one sync in 100 takes over 0.5 s"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatledgerslow"

      - alert: ExeatLedgerBacklog
        expr: exeat_ledger_queue_bytes / exeat_ledger_queue_limit_bytes > 0.5
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The ledger's queue on {{ $labels.instance }} is over half full"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatledgerbacklog"

      - alert: ExeatGuardFailing
        expr: increase(exeat_guard_failures_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot save its guard"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatguardfailing"

      - alert: ExeatGuardMissing
        expr: exeat_guard_missing > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} started without its guard"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatguardmissing"

      - alert: ExeatWitnessConflict
        expr: increase(exeat_witness_failures_total{reason="conflict"}[90m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Witness {{ $labels.witness }} has cosigned a history that {{ $labels.instance }} does not have"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatwitnessconflict"

      - alert: ExeatWitnessFailing
        expr: exeat_witness_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Witness {{ $labels.witness }} does not cosign for {{ $labels.instance }}"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatwitnessfailing"

      - alert: ExeatArchiveBehind
        expr: exeat_archive_lag_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.instance }} is over a minute behind"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatarchivebehind"

      - alert: ExeatArchiveRemovalPending
        expr: exeat_archive_removal_pending == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "An erasure or pruning has not reached the archive of {{ $labels.instance }}"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatarchiveremovalpending"

      # A forwarder stops when a ledger or a setting is wrong, and then has no lag to report.
      - alert: ExeatForwarderBehind
        expr: |
          exeat_forward_lag_seconds > 60
          or (up == 0 and on (job, instance) last_over_time(exeat_forward_lag_seconds[1d]))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The forwarder {{ $labels.instance }} is over a minute behind, or has stopped"
          description: Its last log line says why. It goes on from its cursor.
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatforwarderbehind"

  - name: exeat-fleet
    rules:
      - alert: ExeatFleetCutOff
        expr: exeat_fleet_cut_off == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses every call, because the fleet's database has been away too long"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatfleetcutoff"

      # By its average, so that a database that comes and goes counts too.
      - alert: ExeatFleetDatabaseAway
        expr: avg_over_time(exeat_fleet_up[5m]) < 0.75
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has often been without the fleet's database in the last 5 minutes"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatfleetdatabaseaway"

  - name: exeat-calls
    rules:
      # The reasons left out have alerts of their own, or are in the normal run of things.
      - alert: ExeatRefusalStorm
        expr: |
          sum by (job, instance, tenant, agent) (increase(exeat_refusals_total{
            reason=~"bad_request|too_large|unknown_tool|bad_arguments|rate_limited|budget_spent|subject_limit|application_denied|sql_.*"
          }[5m])) > 50
          >= 0.25 * (
            sum by (job, instance, tenant, agent) (increase(exeat_calls_total{outcome="released"}[5m]))
            or 0 * sum by (job, instance, tenant, agent) (exeat_refusals_total)
          )
        labels: { severity: warning }
        annotations:
          summary: "Agent {{ $labels.agent }} was refused over 50 times in 5 minutes"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatrefusalstorm"

      - alert: ExeatUnauthenticatedStorm
        expr: |
          sum by (job, instance) (increase(exeat_refusals_total{reason=~"unauthenticated|bad_origin"}[5m])) > 50
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} turned away over 50 requests in 5 minutes"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatunauthenticatedstorm"

      - alert: ExeatMassRead
        expr: exeat_subjects_seen > 100 > 3 * exeat_subjects_usual
        labels: { severity: warning }
        annotations:
          summary: "Agent {{ $labels.agent }} has read {{ $value }} people today, far more than it used to"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatmassread"

      - alert: ExeatUnfilteredBudget
        expr: |
          exeat_budget_spent_calls{unfiltered="true"} / ignoring (tenant) group_left exeat_budget_limit_calls >= 0.8
        labels: { severity: warning }
        annotations:
          summary: "Unfiltered tool {{ $labels.tool }} is at {{ $value | humanizePercentage }} of today's budget"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatunfilteredbudget"

      # Every gateway of a fleet reports the same calls, so `max` makes one alert of them.
      - alert: ExeatApprovalWaiting
        expr: max without (instance) (exeat_approvals_overdue) > 0
        labels: { severity: warning }
        annotations:
          summary: "Calls to {{ $labels.tool }} will expire unless someone decides"
          # The alert is the whole fleet's, so any gateway's copy will do.
          runbook_url: "http://{{ query `exeat_approvals_overdue` | sortByLabel `instance` | first | label `instance` }}/runbook#exeatapprovalwaiting"

      - alert: ExeatApprovalNoticeFailing
        expr: sum without (tenant, tool) (exeat_approvals_unnotified) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The webhook of {{ $labels.instance }} does not take notices of calls that wait"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatapprovalnoticefailing"

      - alert: ExeatObservationEnding
        expr: 0 < exeat_observation_end_timestamp_seconds - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The unnamed tools of source {{ $labels.source }} stop working within 7 days"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatobservationending"

      - alert: ExeatSourceDown
        expr: exeat_source_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Source {{ $labels.source }} is down"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatsourcedown"

      - alert: ExeatCallsFailing
        expr: |
          sum by (job, instance, tool) (increase(exeat_refusals_total{
            reason=~"source_error|source_unavailable|timeout|unfilterable|internal"
          }[5m])) > 5
          > 0.1 * sum by (job, instance, tool) (increase(exeat_calls_total[5m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ with $labels.tool }}Over a tenth of the calls to {{ . }} fail{{ else }}Keys or tokens cannot be checked{{ end }}
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatcallsfailing"

      - alert: ExeatWriteOutcomeUnknown
        expr: |
          sum by (job, instance, tenant, tool) (increase(exeat_refusals_total{reason="outcome_unknown"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A write to {{ $labels.tool }} may or may not have taken effect"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeatwriteoutcomeunknown"

      - alert: ExeatToolChanged
        expr: |
          sum by (job, instance, tool) (increase(exeat_refusals_total{reason="tool_changed"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tool {{ $labels.tool }} has changed at its source, and is refused"
          runbook_url: "http://{{ $labels.instance }}/runbook#exeattoolchanged"
