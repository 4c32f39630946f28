# Prometheus alert rules. Every gateway reports the same gauges, so they take the max; counters are summed.
groups:
  - name: tatara
    rules:
      - alert: TataraDown
        expr: absent(tatara_answers)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No gateway is being scraped. Check that tatara is running."}
      - alert: TataraPartDown
        expr: max by (part) (tatara_answers) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No {{ $labels.part }} answers, so no Task moves."}
      - alert: TataraTasksNeedAnOperator
        expr: >-
          max by (reason) (tatara_tasks_parked{reason=~"operator-error|pod-recreation-exhausted|admission-starved|budget-exhausted"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "See `tatara tasks --park-reason {{ $labels.reason }}`."}
      - alert: TataraDeployBlocked
        expr: max(tatara_tasks_parked{reason=~"deploy-blocked|deploy-timeout"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A merged change did not deploy. See `tatara tasks --state deployed`."}
      - alert: TataraDayBudgetNearlySpent
        expr: max by (project) (tatara_day_spend_usd) / max by (project) (tatara_day_budget_usd > 0) >= 0.9
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.project }} has spent 90% of today's budget. See `tatara cost --days 1`."}
      - alert: TataraRunsFailing
        expr: sum(increase(tatara_runs_total{result=~"failed-start|no-outcome|outage"}[30m])) >= 5
        labels: {severity: warning}
        annotations: {summary: "Runs keep ending without a result. `tatara tasks` says why."}
      - alert: TataraForgeRefusesToken
        expr: sum by (project) (increase(tatara_forge_requests_total{status="401"}[15m])) > 0
        labels: {severity: critical}
        annotations: {summary: "The forge refuses the token of {{ $labels.project }}. Run `tatara doctor`."}
      - alert: TataraForgeQuotaLow
        # An idle replica keeps the last number that it saw, so only one that still makes calls counts.
        expr: >-
          min by (project) (tatara_forge_quota_remaining and on (project, instance) rate(tatara_forge_requests_total[5m]) > 0) < 100
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.project }} is near the forge's rate limit. Raise `sweepSeconds`."}
      - alert: TataraWebhooksRefused
        expr: sum(increase(tatara_webhooks_total{result=~"bad-signature|bad-payload"}[30m])) >= 5
        labels: {severity: warning}
        annotations: {summary: "Webhooks are being refused. Check their secret and content type."}
      - alert: TataraAgentsReportFaults
        expr: sum(increase(tatara_internal_issues_total[1h])) > 0
        labels: {severity: info}
        annotations: {summary: "An agent reported a fault in its tools. Search the log for `internal issues`."}
