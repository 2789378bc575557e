# Made from deploy/prometheus/rules.yml by `python -m deploy.generate`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: stream-app
spec:
  # Every process exports the same experiment state, hence `max by`. The `namespace` label keeps
  # deployments apart on Kubernetes, and is absent elsewhere.
  groups:
    - name: stream-app-experiments
      rules:
        # Looking back bridges restarts and outages, after which a new alert would be sent again.
        - alert: StreamAppDecision
          expr: |
            time() - max by (namespace, experiment, phase, winner, reason) (
              last_over_time(stream_app_decided_timestamp_seconds[1h])
            ) < 3600
          labels:
            severity: info
          annotations:
            summary: >-
              {{ $labels.experiment }} is decided:
              {{ with $labels.winner }}{{ . }} wins{{ else }}no winner{{ end }} ({{ $labels.reason }}).
            runbook: docs/runbook.md#streamappdecision

        - alert: StreamAppGuardrailHarm
          expr: |
            max by (namespace, experiment, variant, metric) (
              last_over_time(stream_app_guardrail_harm[1h])
            )
            and on (namespace, experiment)
            time() - last_over_time(stream_app_decided_timestamp_seconds{reason="guardrail"}[1h]) < 3600
          labels:
            severity: warning
          annotations:
            summary: In {{ $labels.experiment }}, {{ $labels.variant }} harms {{ $labels.metric }}.
            runbook: docs/runbook.md#streamappguardrailharm

        - alert: StreamAppSampleRatioMismatch
          expr: max by (namespace, experiment) (stream_app_waiting_for{condition="sample_ratio"})
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Users of {{ $labels.experiment }} are not split as its weights say.
            runbook: docs/runbook.md#streamappsampleratiomismatch

        - alert: StreamAppDecisionHeld
          expr: |
            max by (namespace, experiment, condition) (
              stream_app_waiting_for{condition=~"guardrail|multi_variant_users|partition_skew"}
            )
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.experiment }} cannot decide because of {{ $labels.condition }}."
            runbook: docs/runbook.md#streamappdecisionheld

    - name: stream-app-pipeline
      rules:
        # The second half finds a deployment with only its API left, while others still have workers.
        - alert: StreamAppWorkerAbsent
          expr: |
            absent(stream_app_batch_duration_seconds_count)
            or (
              group by (namespace) (stream_app_redis_up)
              unless group by (namespace) (stream_app_batch_duration_seconds_count)
            )
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: No worker answers, so nothing is being counted.
            runbook: docs/runbook.md#streamappworkerabsent

        - alert: StreamAppRedisDown
          expr: min by (namespace) (stream_app_redis_up) == 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: At least one process cannot read Redis.
            runbook: docs/runbook.md#streamappredisdown

        - alert: StreamAppNoEvents
          expr: |
            sum by (namespace) (rate(stream_app_events_total[10m])) == 0
            and max by (namespace) (stream_app_experiments{state="running"}) > 0
          for: 20m
          labels:
            severity: critical
          annotations:
            summary: Experiments are running, but workers are reading no events.
            runbook: docs/runbook.md#streamappnoevents

        # Over a minute's work at the present pace. The floor spares a quiet topic's few records.
        - alert: StreamAppLag
          expr: |
            (
              sum by (namespace) (max by (namespace, topic, partition) (stream_app_lag_records)) > 1000
            ) > 60 * sum by (namespace) (rate(stream_app_events_total[5m]))
          for: 10m
          labels:
            severity: critical
          annotations:
            summary: Workers are {{ $value | humanize }} records behind.
            runbook: docs/runbook.md#streamapplag

        - alert: StreamAppDecisionUnsent
          expr: max by (namespace) (stream_app_unsent_messages{channel="decisions"}) > 0
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: A decision was made, but has not reached the decisions topic.
            runbook: docs/runbook.md#streamappdecisionunsent

        - alert: StreamAppDataLoss
          expr: |
            count by (namespace) (
              max by (namespace, experiment) (stream_app_waiting_for{condition="data_loss"})
            )
          labels:
            severity: critical
          annotations:
            summary: "Kafka dropped events before they were counted. Experiments held: {{ $value }}."
            runbook: docs/runbook.md#streamappdataloss

        # In these two, `or` adds what a new worker counted before its first scrape.
        - alert: StreamAppDeadLetters
          expr: |
            sum by (namespace, reason) (
              increase(stream_app_dead_letters_total[15m]) > 0
              or (stream_app_dead_letters_total > 0 unless last_over_time(stream_app_dead_letters_total[1h] offset 15m))
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Events are being rejected as {{ $labels.reason }}.
            runbook: docs/runbook.md#streamappdeadletters

        - alert: StreamAppWorkerErrors
          expr: |
            sum by (namespace, kind) (
              increase(stream_app_errors_total[15m]) > 0
              or (stream_app_errors_total > 0 unless last_over_time(stream_app_errors_total[1h] offset 15m))
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Workers report errors of kind {{ $labels.kind }}.
            runbook: docs/runbook.md#streamappworkererrors
