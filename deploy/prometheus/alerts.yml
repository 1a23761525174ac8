# Thresholds are starting points: set them to what your users can bear.
#
# `increase()` sees no rise in a counter that is above zero when it is first scraped, as it is when
# a service starts after an outage. So an alert on a single event also has `X > 0 unless X offset`.
groups:
  - name: berth-pipeline
    rules:
      - alert: BerthServiceDown
        expr: up{job="berth"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot reach {{ $labels.instance }}."
          description: "Check the process and its --http address."
      - alert: BerthServiceNotReady
        expr: berth_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} is not ready."
          description: "Its log says what it waits for."
      - alert: BerthNoLeader
        # berth_ready names the pool even when all its schedulers are gone.
        expr: sum by (pool) (berth_leader or 0 * berth_ready) != 1 or absent(berth_ready)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The pool {{ $labels.pool }} does not have exactly one active scheduler."
          description: "Nothing is admitted without one. Check the schedulers and their bus."
      - alert: BerthLeaderFlapping
        # A scheduler that keeps crashing has a count of 1 at every scrape.
        expr: |
          sum by (pool) (increase(berth_leader_changes_total[15m])) > 3
          or max by (pool) (changes(process_start_time_seconds{service="scheduler"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "The schedulers of {{ $labels.pool }} keep taking over from each other."
          description: "Look for pauses, failed commits and an unsteady bus."
      - alert: BerthInputsLost
        expr: |
          sum by (pool, topic) (
            increase(berth_lost_input_records_total[1h]) > 0
            or (berth_lost_input_records_total > 0
              unless berth_lost_input_records_total offset 1h)
            or (berth_lost_input_records_total > 0
              and on (instance) changes(process_start_time_seconds[1h]) > 0)
          )
        labels: {severity: critical}
        annotations:
          summary: "Messages on {{ $labels.pool }}.{{ $labels.topic }} expired before they were read."
          description: "Send them again, and raise the topic's retention."
      - alert: BerthTopicRemade
        expr: |
          sum by (pool, topic) (
            increase(berth_remade_topics_total[1h]) > 0
            or (berth_remade_topics_total > 0 unless berth_remade_topics_total offset 1h)
            or (berth_remade_topics_total > 0
              and on (instance) changes(process_start_time_seconds[1h]) > 0)
          )
        labels: {severity: critical}
        annotations:
          summary: "The topic {{ $labels.pool }}.{{ $labels.topic }} was deleted and made again."
          description: "The scheduler's log says what was lost."
      - alert: BerthLagGrowing
        expr: |
          sum by (pool, service) (berth_consumer_lag_records) > 1000
          and sum by (pool, service) (deriv(berth_consumer_lag_records[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} of {{ $labels.pool }} falls further and further behind."
          description: "Slow the producers, or split the pool."
      - alert: BerthLagHigh
        expr: max by (pool, service) (berth_consumer_lag_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} of {{ $labels.pool }} is {{ $value | humanizeDuration }} behind."
          description: "Check its CPU and its commit times."
      - alert: BerthRecorderBehind
        expr: |
          max by (pool) (berth_decision_seq{service="scheduler"})
            - max by (pool) (berth_decision_seq{service="recorder"}) > 1000
          and
          max by (pool) (deriv(berth_decision_seq{service="scheduler"}[5m]))
            > max by (pool) (deriv(berth_decision_seq{service="recorder"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The summaries of {{ $labels.pool }} are {{ $value }} decisions behind, and losing ground."
          description: "Check the recorder."
      - alert: BerthSlowCommits
        expr: |
          histogram_quantile(0.99,
            sum by (pool, service, le) (rate(berth_commit_duration_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Commits of the {{ $labels.service }} of {{ $labels.pool }} take over a second."
          description: "Check the bus and its disks."
      - alert: BerthCommitsAborted
        expr: |
          sum by (pool, service) (
            increase(berth_commits_total{result="aborted"}[10m]) > 0
            or (berth_commits_total{result="aborted"} > 0
              unless berth_commits_total{result="aborted"} offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "A commit of the {{ $labels.service }} of {{ $labels.pool }} failed."
          description: "It recovers from the bus by itself. Its log has the cause."
      - alert: BerthEventLoopStalls
        expr: |
          histogram_quantile(0.99,
            sum by (pool, service, instance, le) (rate(berth_event_loop_lag_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} stalls for over a second at a time."
          description: "Give it a core of its own."
      - alert: BerthInvalidEvents
        expr: sum by (pool, topic, reason) (rate(berth_invalid_events_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Invalid messages keep arriving on {{ $labels.topic }} of {{ $labels.pool }}."
          description: "The topic {{ $labels.pool }}.invalid has each one with its cause."
      - alert: BerthAnswersDropped
        expr: |
          sum by (pool, service) (
            increase(berth_dropped_answers_total[15m]) > 0
            or (berth_dropped_answers_total > 0 unless berth_dropped_answers_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} of {{ $labels.pool }} cannot write its answers to requests."
          description: "Its log names the replies topic. Add what `berth init --print` shows."
      - alert: BerthConfigRejected
        expr: |
          sum by (pool) (
            increase(berth_config_updates_total{result="rejected"}[15m]) > 0
            or (berth_config_updates_total{result="rejected"} > 0
              unless berth_config_updates_total{result="rejected"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "A config for {{ $labels.pool }} was rejected."
          description: "The previous one is still in force. `berth watch --from-start` shows why."
      - alert: BerthBridgeDisconnected
        expr: berth_bridge_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} has no MQTT connection."
          description: "Its nodes cannot report or get work. Check the broker."

  - name: berth-queues
    rules:
      - alert: BerthBacklog
        expr: sum by (pool, queue) (berth_pending_workloads) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The queue {{ $labels.queue }} of {{ $labels.pool }} has had a backlog for half an hour."
          description: "`berth queues` shows what it lacks."
      - alert: BerthWorkCannotFit
        expr: |
          sum by (pool, queue, reason) (berth_blocked_workloads{reason=~"ExceedsMaxQuota|NoQuotaForResource"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Work in {{ $labels.queue }} of {{ $labels.pool }} can never start under today's quotas."
          description: "`berth why ID` names the quota to raise."
      - alert: BerthSlowAdmission
        expr: |
          histogram_quantile(0.95,
            sum by (pool, queue_class, le) (rate(berth_admission_wait_seconds_bucket[5m]))) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work in the {{ $labels.queue_class }} queues of {{ $labels.pool }} waits {{ $value | humanizeDuration }} (p95)."
          description: "Compare usage with quota."
      - alert: BerthWorkWaitsLong
        expr: max by (pool, queue) (berth_oldest_pending_age_seconds) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A workload in {{ $labels.queue }} of {{ $labels.pool }} has waited {{ $value | humanizeDuration }}."
          description: "`berth workloads` finds it, and `berth why ID` explains."
      - alert: BerthNoAdmissions
        expr: |
          sum by (pool) (berth_pending_workloads{state="ready"}) > 0
          unless sum by (pool) (rate(berth_admitted_workloads_total[5m])) > 0
          unless max by (pool) (berth_paused) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The pool {{ $labels.pool }} has work that is ready, and admits none."
          description: "`berth rounds` shows why each round ends."
      - alert: BerthRejections
        expr: sum by (pool, reason) (rate(berth_rejected_workloads_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} keeps rejecting work as {{ $labels.reason }}."
          description: "`berth watch` shows each rejection."
      - alert: BerthEvictionChurn
        expr: |
          sum by (pool) (rate(berth_evicted_workloads_total{reason!="Cancelled"}[10m]))
            > 0.2 * sum by (pool) (rate(berth_admitted_workloads_total[10m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} evicts over a fifth of what it admits."
          description: "If preemption is the cause, set minRuntimeSeconds or limit borrowing."
      - alert: BerthForcedReleases
        expr: |
          sum by (pool, queue) (
            increase(berth_forced_releases_total[15m]) > 0
            or (berth_forced_releases_total > 0
              unless berth_forced_releases_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Evicted work in {{ $labels.queue }} of {{ $labels.pool }} did not report by its deadline."
          description: "It may still run on resources that were given away. Check the downstream system."
      - alert: BerthLeasesExpired
        expr: |
          sum by (pool, queue) (
            increase(berth_evicted_workloads_total{reason="LeaseExpired"}[15m]) > 0
            or (berth_evicted_workloads_total{reason="LeaseExpired"} > 0
              unless berth_evicted_workloads_total{reason="LeaseExpired"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Work in {{ $labels.queue }} of {{ $labels.pool }} was evicted, since nobody renewed its lease."
          description: "Check the downstream system."
      - alert: BerthSlowStarts
        expr: |
          histogram_quantile(0.95,
            sum by (pool, le) (rate(berth_start_delay_seconds_bucket[10m]))) > 240
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Admitted work in {{ $labels.pool }} takes {{ $value | humanizeDuration }} to start (p95)."
          description: "Check the downstream system. Keep this threshold just under startTimeoutSeconds."
      - alert: BerthQuotaExhausted
        expr: |
          berth_queue_usage / (berth_queue_nominal_quota > 0) > 0.9
          and on (pool, queue) sum by (pool, queue) (berth_pending_workloads) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The queue {{ $labels.queue }} of {{ $labels.pool }} uses over 90% of its {{ $labels.resource }}, and has a backlog."
          description: "Raise its quota, or let it borrow."
      - alert: BerthBudgetNearlyGone
        # What is committed does not count, since work that ends early gives it back.
        expr: berth_budget_spent_seconds / (berth_budget_granted_seconds > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }}{{ $labels.cohort }} of {{ $labels.pool }} has spent {{ $value | humanizePercentage }} of its budget of {{ $labels.resource }}."
          description: "`berth shares` says when it renews. Raising its hours tops it up."
      - alert: BerthQueueStopped
        expr: |
          berth_queue_active == 0
          and on (pool, queue) sum by (pool, queue) (berth_pending_workloads) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue {{ $labels.queue }} of {{ $labels.pool }} is stopped, and has a backlog."
          description: "Clear its stopPolicy, or cancel its work."

  - name: berth-nodes
    rules:
      - alert: BerthNodesLost
        expr: sum by (pool) (berth_nodes{state="lost"}) / sum by (pool) (berth_nodes) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes of {{ $labels.pool }} are lost."
          description: "`berth nodes` lists them."
      - alert: BerthNodesFaulty
        expr: berth_nodes{state="faulty"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the nodes of {{ $labels.pool }} cannot start jobs."
          description: "`berth nodes --state faulty` gives the cause."
      - alert: BerthFleetSilent
        expr: berth_nodes_silent == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Most nodes of {{ $labels.pool }} fell silent together, so none is taken for lost."
          description: "Check the bridge, the MQTT broker and the network."
