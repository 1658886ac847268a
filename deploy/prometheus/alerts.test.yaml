rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a replica that stays down
    interval: 1m
    input_series:
      - series: 'up{job="baton", instance="a"}'
        values: 1 0 1 0x5
      - series: 'up{job="baton", instance="b"}'
        values: 1x8
    alert_rule_test:
      - {alertname: BatonDown, eval_time: 1m, exp_alerts: []}
      - alertname: BatonDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: baton, instance: a}
            exp_annotations:
              summary: Baton cannot be scraped. Check the process, and the scraper's token.

  - name: no target at all
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1x5
    alert_rule_test:
      - alertname: BatonDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: baton}
            exp_annotations:
              summary: Baton cannot be scraped. Check the process, and the scraper's token.

  - name: a replica that stays unready
    interval: 1m
    input_series:
      - series: 'baton_ready{instance="a"}'
        values: 1 0 1 0x5
    alert_rule_test:
      - {alertname: BatonNotReady, eval_time: 1m, exp_alerts: []}
      - alertname: BatonNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a is not ready. Check its database.

  - name: the server's errors count, and callers' do not
    interval: 1m
    input_series:
      - series: 'baton_calls_total{instance="a", code="Ok"}'
        values: 0+80x15
      - series: 'baton_calls_total{instance="a", code="Internal"}'
        values: 0+10x15
      - series: 'baton_calls_total{instance="a", code="503"}'
        values: 0+10x15
      - series: 'baton_calls_total{instance="b", code="404"}'
        values: 0+50x15
    alert_rule_test:
      - alertname: BatonServerErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a fails 20% of calls. Read its log.

  - name: steady shedding, and not one burst
    interval: 1m
    input_series:
      - series: 'baton_calls_total{instance="a", code="ResourceExhausted"}'
        values: 0+5x15
      - series: 'baton_calls_total{instance="b", code="429"}'
        values: 0x10 500x5
    alert_rule_test:
      - alertname: BatonShedding
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a keeps refusing calls that are over a limit.

  - name: slow commits on one replica
    interval: 1m
    input_series:
      - series: 'baton_commit_duration_seconds_bucket{instance="a", le="0.256"}'
        values: 0+80x15
      - series: 'baton_commit_duration_seconds_bucket{instance="a", le="1.024"}'
        values: 0+100x15
      - series: 'baton_commit_duration_seconds_bucket{instance="a", le="+Inf"}'
        values: 0+100x15
      - series: 'baton_commit_duration_seconds_bucket{instance="b", le="0.256"}'
        values: 0+99x15
      - series: 'baton_commit_duration_seconds_bucket{instance="b", le="1.024"}'
        values: 0+100x15
      - series: 'baton_commit_duration_seconds_bucket{instance="b", le="+Inf"}'
        values: 0+100x15
    alert_rule_test:
      - alertname: BatonSlowCommits
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Commits on a are slow. Check the disk or the database.

  - name: the first abandoned webhook, and a later one
    interval: 1m
    input_series:
      - series: 'baton_webhook_attempts_total{instance="a", outcome="abandoned"}'
        values: _x5 1x30 2x10
      - series: 'baton_webhook_attempts_total{instance="a", outcome="failed"}'
        values: 0+1x45
    alert_rule_test:
      - alertname: BatonWebhookAbandoned
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, outcome: abandoned}
            exp_annotations:
              summary: a gave a webhook up. Its log names the destination.
      - {alertname: BatonWebhookAbandoned, eval_time: 30m, exp_alerts: []}
      - alertname: BatonWebhookAbandoned
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, outcome: abandoned}
            exp_annotations:
              summary: a gave a webhook up. Its log names the destination.

  - name: one alert for a queue that two replicas report
    interval: 1m
    input_series:
      - series: 'baton_queue_age_seconds{namespace="default", agent="analyst", instance="a"}'
        values: 0+60x30
      - series: 'baton_queue_age_seconds{namespace="default", agent="analyst", instance="b"}'
        values: 0+60x30
      - series: 'baton_queue_age_seconds{namespace="default", agent="editor", instance="a"}'
        values: 30x30
    alert_rule_test:
      - {alertname: BatonQueueStuck, eval_time: 15m, exp_alerts: []}
      - alertname: BatonQueueStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, agent: analyst}
            exp_annotations:
              summary: The oldest work queued for analyst was sent 30m 0s ago.

  - name: a breaker that stays open, and not one that closes
    interval: 1m
    input_series:
      - series: 'baton_breaker_open{namespace="default", agent="analyst"}'
        values: 1x20
      - series: 'baton_breaker_open{namespace="default", agent="editor"}'
        values: 1x11 0x9
    alert_rule_test:
      - {alertname: BatonBreakerOpen, eval_time: 10m, exp_alerts: []}
      - alertname: BatonBreakerOpen
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, agent: analyst}
            exp_annotations:
              summary: analyst keeps failing, and its breaker has not closed.

  - name: a pause that is forgotten, and not one that ends
    interval: 1m
    input_series:
      - series: 'baton_agent_paused{namespace="default", agent="analyst"}'
        values: 1x70
      - series: 'baton_agent_paused{namespace="default", agent="editor"}'
        values: 1x50 0x20
    alert_rule_test:
      - {alertname: BatonAgentPaused, eval_time: 45m, exp_alerts: []}
      - alertname: BatonAgentPaused
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, agent: analyst}
            exp_annotations:
              summary: analyst is still paused, and the deadlines of its work are running.

  - name: failures count only with enough handoffs
    interval: 1m
    input_series:
      - series: 'baton_handoffs_ended_total{namespace="default", agent="analyst", state="failed"}'
        values: 0+2x20
      - series: 'baton_handoffs_ended_total{namespace="default", agent="analyst", state="completed"}'
        values: 0+2x20
      - series: 'baton_handoffs_ended_total{namespace="default", agent="editor", state="failed"}'
        values: 0x9 2x11
    alert_rule_test:
      - alertname: BatonHandoffsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, agent: analyst}
            exp_annotations:
              summary: analyst fails 50% of its handoffs.

  - name: many refused results, and not a few
    interval: 1m
    input_series:
      - series: 'baton_results_refused_total{namespace="default", agent="analyst"}'
        values: 0+5x20
      - series: 'baton_handoffs_ended_total{namespace="default", agent="analyst"}'
        values: 0+10x20
      - series: 'baton_results_refused_total{namespace="default", agent="editor"}'
        values: 0+1x20
      - series: 'baton_handoffs_ended_total{namespace="default", agent="editor"}'
        values: 0+10x20
    alert_rule_test:
      - alertname: BatonResultsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: default, agent: analyst}
            exp_annotations:
              summary: Results of analyst often do not fit their contracts. See `baton stats`.

  - name: the first escalation, and a later one
    interval: 1m
    input_series:
      - series: 'baton_handoffs_ended_total{namespace="default", agent="analyst", disposition="escalated"}'
        values: _x5 1x30 2x10
      - series: 'baton_handoffs_ended_total{namespace="default", agent="analyst", disposition="completed"}'
        values: 0+9x45
    alert_rule_test:
      - alertname: BatonHandoffEscalated
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: info, namespace: default}
            exp_annotations:
              summary: A handoff in default was left for a person. See /console/waiting.
      - {alertname: BatonHandoffEscalated, eval_time: 30m, exp_alerts: []}
      - alertname: BatonHandoffEscalated
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info, namespace: default}
            exp_annotations:
              summary: A handoff in default was left for a person. See /console/waiting.
