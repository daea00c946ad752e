# Prometheus alert rules. They expect each node's --admin-listen address in a job named "gapless".
groups:
  - name: gapless
    rules:
      - alert: GaplessDown
        expr: up{job="gapless"} == 0 or absent(up{job="gapless"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A node cannot be scraped.
          description: Check that it runs, and that the job "gapless" has its --admin-listen address.

      - alert: GaplessDatabaseUnreachable
        expr: gapless_database_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read the log."
          description: Its log has the database's error. It recovers without a restart.

      - alert: GaplessDatabaseUnwritable
        expr: gapless_database_writable == 0 and gapless_database_up == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can commit nothing."
          description: Check the database's disk, locks and synchronous standby. Run "gapless status".

      - alert: GaplessNotificationsLost
        expr: gapless_notifications_up == 0 and gapless_database_up == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} receives no notifications, and loses other nodes' ephemeral events."
          description: Behind a pooler, set --notify-url to the database's direct address.

      - alert: GaplessBroadcastsFailing
        expr: increase(gapless_broadcast_failures_total[2m]) > 0 and gapless_database_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot notify other nodes, which lose its ephemeral events."
          description: Its log has the database's error. Run "gapless status".

      - alert: GaplessNotificationQueueFilling
        expr: gapless_notification_queue_usage > 0.1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The database's notification queue is {{ $value | humanizePercentage }} full."
          description: >-
            A listener has stopped reading, or stays in a transaction. Run "gapless status", and end that session.
            At 50% Gapless stops notifying, and at 100% every commit that notifies fails.

      - alert: GaplessSlowCommits
        expr: histogram_quantile(0.99, rate(gapless_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One commit in a hundred on {{ $labels.instance }} takes over half a second."
          description: Check the database's disk and its standby's link. If batches are full too, the log is at its ceiling.

      - alert: GaplessNodeBehind
        expr: min_over_time(gapless_tail_lag_events[2m]) > 10000
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reads the log more slowly than it grows."
          description: Give it more CPU, or a faster link to the database.

      - alert: GaplessOutboxStuck
        expr: gapless_outbox_age_seconds > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: SQL publishes are waiting to reach the log.
          description: Run "gapless status" twice to see whether the backlog shrinks.

      - alert: GaplessMemoryShort
        expr: sum without (use) (gapless_memory_bytes) > 0.75 * gapless_memory_budget_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clients of {{ $labels.instance }} hold most of its memory budget."
          description: See gapless_memory_bytes for the largest use. Raise --memory, lower --send-buffer or add a node.

      - alert: GaplessSubscribersPaused
        expr: gapless_paused_subscriptions > 10 and gapless_paused_subscriptions > 0.1 * gapless_subscriptions
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the subscriptions on {{ $labels.instance }} have a gap that is not being repaired."
          description: They lose nothing while the events are kept. Find out why their clients do not read.

      # A stalled socket is closed after --write-timeout, so this is mostly an application that is stuck or too slow.
      - alert: GaplessSubscriberBehind
        expr: gapless_behind_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }} for a subscriber on {{ $labels.instance }}."
          description: Run "gapless connections --behind" to see whose it is, and whether its network or its application is slow.

      - alert: GaplessAtLimit
        expr: rate(gapless_refusals_total{reason=~"connections|http_budget|memory"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is refusing clients ({{ $labels.reason }})."
          description: Add a node, or raise --max-connections, --http-budget or --memory.

      - alert: GaplessLogRewound
        expr: increase(gapless_rewinds_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The database has lost events that {{ $labels.instance }} had seen."
          description: It was restored, or failed over to a standby that lagged. Clients told cursor_invalid must reload.

      - alert: GaplessLogAheadOfClock
        expr: gapless_log_ahead_seconds > 60
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The newest event is dated {{ $value | humanizeDuration }} after the database's clock, so events expire late."
          description: Correct that clock if it is wrong now. Until it catches up, remove old events by id with "gapless trim --through".

      - alert: GaplessNoSigningKeys
        expr: gapless_jwks_keys == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no usable key from --jwks-url, so it accepts none of that issuer's tokens."
          description: Its log says whether the address cannot be fetched, or why each key was skipped.

      # Every node reports the same consumers, so these take the highest figure.
      - alert: GaplessConsumerBehind
        expr: max by (job) (gapless_consumer_oldest_waiting_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }} for a consumer."
          description: Run "gapless consumers" to see which, and whether it has no workers, a blocked partition or too much to do.

      - alert: GaplessConsumerExpired
        expr: max by (job) (gapless_consumers_expired) > 0
        labels: { severity: critical }
        annotations:
          summary: A consumer has stopped, because events were removed before it handled them.
          description: Run "gapless consumers" to see which. It handles nothing until "gapless consumers reset".

      # The hour's highest figure is the one to beat, since a node that restarts begins at 0.
      - alert: GaplessEventsParked
        expr: max by (job) (gapless_consumer_parked_events) > max by (job) (max_over_time(gapless_consumer_parked_events[1h] offset 15m))
        labels: { severity: warning }
        annotations:
          summary: A consumer has given up on an event.
          description: Run "gapless consumers" to see which, and "gapless consumers parked NAME" for the events and their errors.
