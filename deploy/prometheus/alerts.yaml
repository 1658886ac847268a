# Alert rules for a scrape job named `baton`. The thresholds are starting points.
#
# Every replica reports the same queues, so those rules take the maximum. A counter first appears
# with a count, which increase() misses, so the rules for rare events also look for new series.
groups:
  - name: baton-server
    rules:
      - alert: BatonDown
        expr: up{job="baton"} == 0 or absent(up{job="baton"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Baton cannot be scraped. Check the process, and the scraper's token.

      - alert: BatonNotReady
        expr: baton_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Check its database."

      - alert: BatonServerErrors
        expr: |
          sum by (instance) (rate(baton_calls_total{code=~"Internal|Unavailable|5.."}[5m]))
            / sum by (instance) (rate(baton_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of calls. Read its log."

      - alert: BatonShedding
        expr: sum by (instance) (rate(baton_calls_total{code=~"ResourceExhausted|429"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing calls that are over a limit."

      - alert: BatonSlowCommits
        expr: |
          histogram_quantile(0.95, sum by (instance, le) (rate(baton_commit_duration_seconds_bucket[5m]))) > 0.256
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits on {{ $labels.instance }} are slow. Check the disk or the database."

      - alert: BatonWebhookAbandoned
        expr: |
          increase(baton_webhook_attempts_total{outcome="abandoned"}[15m]) > 0
            or (baton_webhook_attempts_total{outcome="abandoned"} unless baton_webhook_attempts_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gave a webhook up. Its log names the destination."

  - name: baton-agents
    rules:
      - alert: BatonQueueStuck
        expr: max by (namespace, agent) (baton_queue_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest work queued for {{ $labels.agent }} was sent {{ $value | humanizeDuration }} ago."

      - alert: BatonBreakerOpen
        expr: max by (namespace, agent) (baton_breaker_open) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} keeps failing, and its breaker has not closed."

      - alert: BatonAgentPaused
        expr: max by (namespace, agent) (baton_agent_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} is still paused, and the deadlines of its work are running."

      - alert: BatonHandoffsFailing
        expr: |
          sum by (namespace, agent) (increase(baton_handoffs_ended_total{state="failed"}[15m]))
            / (sum by (namespace, agent) (increase(baton_handoffs_ended_total[15m])) >= 10) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} fails {{ $value | humanizePercentage }} of its handoffs."

      - alert: BatonResultsRefused
        expr: |
          sum by (namespace, agent) (increase(baton_results_refused_total[15m]))
            / (sum by (namespace, agent) (increase(baton_handoffs_ended_total[15m])) >= 10) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Results of {{ $labels.agent }} often do not fit their contracts. See `baton stats`."

      - alert: BatonHandoffEscalated
        expr: |
          sum by (namespace) (
            increase(baton_handoffs_ended_total{disposition="escalated"}[15m]) > 0
              or (baton_handoffs_ended_total{disposition="escalated"} unless baton_handoffs_ended_total offset 15m)
          )
        labels: {severity: info}
        annotations:
          summary: "A handoff in {{ $labels.namespace }} was left for a person. See /console/waiting."
