# promtool test rules alerts_test.yml
# Each alert is quiet at the first time, and fires at the second. Samples are a minute apart.
rule_files: [alerts.yml]

tests:
  # Another program that is down is not ours; a gateway that was never up is, by its job.
  - interval: 1m
    input_series:
      - { series: 'up{job="gateways", instance="a"}', values: 1 1 0x30 }
      - { series: 'exeat_build_info{job="gateways", instance="a"}', values: 1 1 stale }
      - { series: 'up{job="node", instance="b"}', values: 0x30 }
      - { series: 'up{job="exeat", instance="c"}', values: 0x30 }
    alert_rule_test:
      - { alertname: ExeatDown, eval_time: 1m }
      - alertname: ExeatDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: gateways, instance: a }
            exp_annotations:
              summary: a does not answer
              description: Run `exeat status`. If no gateway runs, its last log line says why.
              runbook_url: http://a/runbook#exeatdown
          - exp_labels: { severity: critical, job: exeat, instance: c }
            exp_annotations:
              summary: c does not answer
              description: Run `exeat status`. If no gateway runs, its last log line says why.
              runbook_url: http://c/runbook#exeatdown

  # b's operator mends the policy at once.
  - interval: 1m
    input_series:
      - { series: 'exeat_policy_last_reload_successful{instance="a"}', values: 1 0x10 }
      - { series: 'exeat_policy_last_reload_successful{instance="b"}', values: 1 0 0 1x10 }
    alert_rule_test:
      - { alertname: ExeatPolicyRejected, eval_time: 4m }
      - alertname: ExeatPolicyRejected
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a rejected its new policy, and keeps the old one
              runbook_url: http://a/runbook#exeatpolicyrejected

  # b has one burst.
  - interval: 1m
    input_series:
      - { series: 'exeat_shed_total{instance="a", tenant="north", cause="calls"}', values: 0+9x10 }
      - { series: 'exeat_shed_total{instance="b", cause="calls"}', values: 0 900x10 }
    alert_rule_test:
      - { alertname: ExeatOverloaded, eval_time: 2m }
      - alertname: ExeatOverloaded
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, cause: calls }
            exp_annotations:
              summary: a is shedding load (calls)
              runbook_url: http://a/runbook#exeatoverloaded

  # 14 days are 1,209,600 seconds.
  - interval: 1m
    input_series:
      - { series: 'exeat_tls_certificate_expiry_timestamp_seconds{instance="a"}', values: 1209700x5 }
    alert_rule_test:
      - { alertname: ExeatCertificateExpiring, eval_time: 1m }
      - alertname: ExeatCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The TLS certificate of a has under 14 days left
              runbook_url: http://a/runbook#exeatcertificateexpiring

  # 7 days are 604,800 seconds.
  - interval: 1m
    input_series:
      - { series: 'exeat_key_expiry_timestamp_seconds{instance="a", key_id="k1", agent="helper"}', values: 604900x5 }
    alert_rule_test:
      - { alertname: ExeatKeyExpiring, eval_time: 1m }
      - alertname: ExeatKeyExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, key_id: k1, agent: helper }
            exp_annotations:
              summary: Key k1 of agent helper expires within 7 days
              runbook_url: http://a/runbook#exeatkeyexpiring

  # b fails and recovers between two scrapes.
  - interval: 1m
    input_series:
      - { series: 'exeat_ledger_available{instance="a"}', values: 1 1 0 0 }
      - { series: 'exeat_ledger_available{instance="b"}', values: 1x3 }
      - { series: 'exeat_refusals_total{instance="b", reason="ledger_unavailable"}', values: 0 0 1 1 }
    alert_rule_test:
      - { alertname: ExeatLedgerUnavailable, eval_time: 1m }
      - alertname: ExeatLedgerUnavailable
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a refuses calls because it cannot write its ledger
              runbook_url: http://a/runbook#exeatledgerunavailable
          - exp_labels: { severity: critical, instance: b }
            exp_annotations:
              summary: b refuses calls because it cannot write its ledger
              runbook_url: http://b/runbook#exeatledgerunavailable

  - interval: 1m
    input_series:
      - { series: 'exeat_ledger_disk_free_bytes{instance="a"}', values: 50x3 49x5 }
      - { series: 'exeat_ledger_disk_size_bytes{instance="a"}', values: 1000x9 }
    alert_rule_test:
      - { alertname: ExeatDiskLow, eval_time: 3m }
      - alertname: ExeatDiskLow
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: The ledger's disk on a has under 5% left
              runbook_url: http://a/runbook#exeatdisklow

  # b has a week.
  - interval: 1m
    input_series:
      - { series: 'exeat_ledger_disk_free_bytes{instance="a"}', values: 1000-1x90 }
      - { series: 'exeat_ledger_disk_free_bytes{instance="b"}', values: 10000-1x90 }
    alert_rule_test:
      - { alertname: ExeatDiskFilling, eval_time: 30m }
      - alertname: ExeatDiskFilling
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The ledger's disk on a will be full within a day
              runbook_url: http://a/runbook#exeatdiskfilling

  # One sync in 10 is slow on a, and one in 1,000 on b.
  - interval: 1m
    input_series:
      - { series: 'exeat_ledger_sync_duration_seconds_bucket{instance="a", le="0.5"}', values: 0+900x20 }
      - { series: 'exeat_ledger_sync_duration_seconds_bucket{instance="a", le="1"}', values: 0+1000x20 }
      - { series: 'exeat_ledger_sync_duration_seconds_bucket{instance="a", le="+Inf"}', values: 0+1000x20 }
      - { series: 'exeat_ledger_sync_duration_seconds_bucket{instance="b", le="0.5"}', values: 0+999x20 }
      - { series: 'exeat_ledger_sync_duration_seconds_bucket{instance="b", le="1"}', values: 0+1000x20 }
      - { series: 'exeat_ledger_sync_duration_seconds_bucket{instance="b", le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - { alertname: ExeatLedgerSlow, eval_time: 5m }
      - alertname: ExeatLedgerSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: On a, one sync in 100 takes over 0.5 s
              runbook_url: http://a/runbook#exeatledgerslow

  - interval: 1m
    input_series:
      - { series: 'exeat_ledger_queue_bytes{instance="a"}', values: 50x3 51x5 }
      - { series: 'exeat_ledger_queue_limit_bytes{instance="a"}', values: 100x9 }
    alert_rule_test:
      - { alertname: ExeatLedgerBacklog, eval_time: 3m }
      - alertname: ExeatLedgerBacklog
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The ledger's queue on a is over half full
              runbook_url: http://a/runbook#exeatledgerbacklog

  - interval: 1m
    input_series:
      - { series: 'exeat_guard_failures_total{instance="a"}', values: 0 0 1 }
    alert_rule_test:
      - { alertname: ExeatGuardFailing, eval_time: 1m }
      - alertname: ExeatGuardFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a cannot save its guard
              runbook_url: http://a/runbook#exeatguardfailing

  - interval: 1m
    input_series:
      - { series: 'exeat_guard_missing{instance="a"}', values: 0 0 1 }
    alert_rule_test:
      - { alertname: ExeatGuardMissing, eval_time: 1m }
      - alertname: ExeatGuardMissing
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a started without its guard
              runbook_url: http://a/runbook#exeatguardmissing

  # It lasts until the witness is asked again, which may be in an hour.
  - interval: 1m
    input_series:
      - { series: 'exeat_witness_failures_total{instance="a", witness="w", reason="conflict"}', values: 0 0 1x70 }
      - { series: 'exeat_witness_failures_total{instance="a", witness="w", reason="unreachable"}', values: 0+1x70 }
    alert_rule_test:
      - { alertname: ExeatWitnessConflict, eval_time: 1m }
      - alertname: ExeatWitnessConflict
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, witness: w, reason: conflict }
            exp_annotations:
              summary: Witness w has cosigned a history that a does not have
              runbook_url: http://a/runbook#exeatwitnessconflict

  - interval: 1m
    input_series:
      - { series: 'exeat_witness_up{instance="a", witness="w"}', values: 1 0x15 }
      - { series: 'exeat_witness_up{instance="a", witness="back"}', values: 1 0x5 1x9 }
    alert_rule_test:
      - { alertname: ExeatWitnessFailing, eval_time: 9m }
      - alertname: ExeatWitnessFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, witness: w }
            exp_annotations:
              summary: Witness w does not cosign for a
              runbook_url: http://a/runbook#exeatwitnessfailing

  # `back` catches up after a short outage.
  - interval: 1m
    input_series:
      - { series: 'exeat_archive_lag_seconds{instance="a"}', values: 5+60x10 }
      - { series: 'exeat_archive_lag_seconds{instance="back"}', values: 5 65 125 5x7 }
    alert_rule_test:
      - { alertname: ExeatArchiveBehind, eval_time: 2m }
      - alertname: ExeatArchiveBehind
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The archive of a is over a minute behind
              runbook_url: http://a/runbook#exeatarchivebehind

  - interval: 1m
    input_series:
      - { series: 'exeat_archive_removal_pending{instance="a"}', values: 0 1x70 }
      - { series: 'exeat_archive_removal_pending{instance="done"}', values: 0 1x30 0x39 }
    alert_rule_test:
      - { alertname: ExeatArchiveRemovalPending, eval_time: 59m }
      - alertname: ExeatArchiveRemovalPending
        eval_time: 63m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: An erasure or pruning has not reached the archive of a
              runbook_url: http://a/runbook#exeatarchiveremovalpending

  # `new` has had nothing released. `busy` mostly succeeds, and `waits` asks for approvals.
  - interval: 1m
    input_series:
      - { series: 'exeat_refusals_total{instance="a", agent="new", reason="sql_table"}', values: _ 0 30 30 30 30 }
      - { series: 'exeat_refusals_total{instance="a", agent="new", reason="unknown_tool"}', values: _ 0 0 30 30 30 }
      - { series: 'exeat_refusals_total{instance="a", agent="busy", reason="bad_arguments"}', values: 0+60x5 }
      - { series: 'exeat_calls_total{instance="a", agent="busy", outcome="released"}', values: 0+300x5 }
      - { series: 'exeat_refusals_total{instance="a", agent="waits", reason="approval_required"}', values: 0+60x5 }
    alert_rule_test:
      - { alertname: ExeatRefusalStorm, eval_time: 1m }
      - alertname: ExeatRefusalStorm
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, agent: new }
            exp_annotations:
              summary: Agent new was refused over 50 times in 5 minutes
              runbook_url: http://a/runbook#exeatrefusalstorm

  - interval: 1m
    input_series:
      - { series: 'exeat_refusals_total{instance="a", reason="unauthenticated"}', values: 0 1 2 90 }
      - { series: 'exeat_refusals_total{instance="b", reason="bad_origin"}', values: 0+5x3 }
    alert_rule_test:
      - { alertname: ExeatUnauthenticatedStorm, eval_time: 2m }
      - alertname: ExeatUnauthenticatedStorm
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a turned away over 50 requests in 5 minutes
              runbook_url: http://a/runbook#exeatunauthenticatedstorm

  # `nightly` always reads many people, and `new` has read few.
  - interval: 1m
    input_series:
      - { series: 'exeat_subjects_seen{instance="a", agent="helper"}', values: 120 121 }
      - { series: 'exeat_subjects_usual{instance="a", agent="helper"}', values: 40 40 }
      - { series: 'exeat_subjects_seen{instance="a", agent="nightly"}', values: 900 900 }
      - { series: 'exeat_subjects_usual{instance="a", agent="nightly"}', values: 800 800 }
      - { series: 'exeat_subjects_seen{instance="a", agent="new"}', values: 100 100 }
      - { series: 'exeat_subjects_usual{instance="a", agent="new"}', values: 0 0 }
    alert_rule_test:
      - { alertname: ExeatMassRead, eval_time: 0m }
      - alertname: ExeatMassRead
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, agent: helper }
            exp_annotations:
              summary: Agent helper has read 121 people today, far more than it used to
              runbook_url: http://a/runbook#exeatmassread

  # A filtered tool may spend all of its own.
  - interval: 1m
    input_series:
      - { series: 'exeat_budget_spent_calls{instance="a", tenant="north", tool="raw", unfiltered="true"}', values: 15 16 }
      - { series: 'exeat_budget_spent_calls{instance="a", tenant="south", tool="raw", unfiltered="true"}', values: 1 1 }
      - { series: 'exeat_budget_limit_calls{instance="a", tool="raw", unfiltered="true"}', values: 20 20 }
      - { series: 'exeat_budget_spent_calls{instance="a", tool="mail", unfiltered="false"}', values: 5 5 }
      - { series: 'exeat_budget_limit_calls{instance="a", tool="mail", unfiltered="false"}', values: 5 5 }
    alert_rule_test:
      - { alertname: ExeatUnfilteredBudget, eval_time: 0m }
      - alertname: ExeatUnfilteredBudget
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tenant: north, tool: raw, unfiltered: "true" }
            exp_annotations:
              summary: Unfiltered tool raw is at 80% of today's budget
              runbook_url: http://a/runbook#exeatunfilteredbudget

  # `child` is restarted at once.
  - interval: 1m
    input_series:
      - { series: 'exeat_source_up{instance="a", source="app"}', values: 1 0x5 }
      - { series: 'exeat_source_up{instance="a", source="child"}', values: 1 1 1 0 1 }
    alert_rule_test:
      - { alertname: ExeatSourceDown, eval_time: 2m }
      - alertname: ExeatSourceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, source: app }
            exp_annotations:
              summary: Source app is down
              runbook_url: http://a/runbook#exeatsourcedown

  # `busy` fails as often, in many more calls.
  - interval: 1m
    input_series:
      - { series: 'exeat_refusals_total{instance="a", tool="look", reason="timeout"}', values: 0+10x10 }
      - { series: 'exeat_refusals_total{instance="a", tool="busy", reason="timeout"}', values: 0+10x10 }
      - { series: 'exeat_calls_total{instance="a", tool="look"}', values: 0+50x10 }
      - { series: 'exeat_calls_total{instance="a", tool="busy"}', values: 0+500x10 }
    alert_rule_test:
      - { alertname: ExeatCallsFailing, eval_time: 3m }
      - alertname: ExeatCallsFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tool: look }
            exp_annotations:
              summary: Over a tenth of the calls to look fail
              runbook_url: http://a/runbook#exeatcallsfailing

  # Requests that are turned away at the door have no tool, and are no calls.
  - interval: 1m
    input_series:
      - { series: 'exeat_refusals_total{instance="a", reason="source_unavailable"}', values: 0+10x10 }
      - { series: 'exeat_calls_total{instance="a", outcome="failed"}', values: 0x10 }
    alert_rule_test:
      - alertname: ExeatCallsFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Keys or tokens cannot be checked
              runbook_url: http://a/runbook#exeatcallsfailing

  - interval: 1m
    input_series:
      - { series: 'exeat_refusals_total{instance="a", tenant="north", tool="book", reason="outcome_unknown"}', values: _ 0 1 }
    alert_rule_test:
      - { alertname: ExeatWriteOutcomeUnknown, eval_time: 1m }
      - alertname: ExeatWriteOutcomeUnknown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tenant: north, tool: book }
            exp_annotations:
              summary: A write to book may or may not have taken effect
              runbook_url: http://a/runbook#exeatwriteoutcomeunknown

  - interval: 1m
    input_series:
      - { series: 'exeat_refusals_total{instance="a", tool="look", reason="tool_changed"}', values: _ 0 1 }
    alert_rule_test:
      - { alertname: ExeatToolChanged, eval_time: 1m }
      - alertname: ExeatToolChanged
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tool: look }
            exp_annotations:
              summary: Tool look has changed at its source, and is refused
              runbook_url: http://a/runbook#exeattoolchanged

  # a loses the database for good, and b for one scrape.
  - interval: 1m
    input_series:
      - { series: 'exeat_fleet_up{instance="a"}', values: 1x5 0x10 }
      - { series: 'exeat_fleet_cut_off{instance="a"}', values: 0x6 1x10 }
      - { series: 'exeat_fleet_up{instance="b"}', values: 1x6 0 1x10 }
      - { series: 'exeat_fleet_cut_off{instance="b"}', values: 0x20 }
    alert_rule_test:
      - { alertname: ExeatFleetCutOff, eval_time: 6m }
      - { alertname: ExeatFleetDatabaseAway, eval_time: 6m }
      - alertname: ExeatFleetCutOff
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a refuses every call, because the fleet's database has been away too long
              runbook_url: http://a/runbook#exeatfleetcutoff
      - alertname: ExeatFleetDatabaseAway
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a has often been without the fleet's database in the last 5 minutes
              runbook_url: http://a/runbook#exeatfleetdatabaseaway

  # Two gateways of a fleet report one call, whose notice fails from the first minute.
  - interval: 1m
    input_series:
      - { series: 'exeat_approvals_overdue{instance="a", tool="refund"}', values: 0 0 1 1 }
      - { series: 'exeat_approvals_overdue{instance="b", tool="refund"}', values: 0 0 1 1 }
      - { series: 'exeat_approvals_unnotified{instance="a", tool="refund"}', values: 0 1 1 1 }
    alert_rule_test:
      - { alertname: ExeatApprovalWaiting, eval_time: 1m }
      - { alertname: ExeatApprovalNoticeFailing, eval_time: 2m }
      - alertname: ExeatApprovalWaiting
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, tool: refund }
            exp_annotations:
              summary: Calls to refund will expire unless someone decides
              runbook_url: http://a/runbook#exeatapprovalwaiting
      - alertname: ExeatApprovalNoticeFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The webhook of a does not take notices of calls that wait
              runbook_url: http://a/runbook#exeatapprovalnoticefailing

  # One forwarder falls behind and one stops. A third keeps up, and the node is not ours.
  - interval: 1m
    input_series:
      - { series: 'exeat_forward_lag_seconds{job="siem", instance="a"}', values: 0 30 90+60x9 }
      - { series: 'exeat_forward_lag_seconds{job="siem", instance="b"}', values: 0 0 stale }
      - { series: 'up{job="siem", instance="b"}', values: 1 1 0x9 }
      - { series: 'exeat_forward_lag_seconds{job="siem", instance="c"}', values: 5x11 }
      - { series: 'up{job="node", instance="d"}', values: 0x11 }
    alert_rule_test:
      - { alertname: ExeatForwarderBehind, eval_time: 3m }
      - alertname: ExeatForwarderBehind
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: siem, instance: a }
            exp_annotations:
              summary: The forwarder a is over a minute behind, or has stopped
              description: Its last log line says why. It goes on from its cursor.
              runbook_url: http://a/runbook#exeatforwarderbehind
          - exp_labels: { severity: warning, job: siem, instance: b }
            exp_annotations:
              summary: The forwarder b is over a minute behind, or has stopped
              description: Its last log line says why. It goes on from its cursor.
              runbook_url: http://b/runbook#exeatforwarderbehind

  # The observation of app ends 7 days and 90 seconds after the start, and db has none.
  - interval: 1m
    input_series:
      - { series: 'exeat_observation_end_timestamp_seconds{instance="a", source="app"}', values: 604890x3 }
      - { series: 'exeat_observation_end_timestamp_seconds{instance="a", source="db"}', values: 0x3 }
    alert_rule_test:
      - { alertname: ExeatObservationEnding, eval_time: 1m }
      - alertname: ExeatObservationEnding
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, source: app }
            exp_annotations:
              summary: The unnamed tools of source app stop working within 7 days
              runbook_url: http://a/runbook#exeatobservationending
