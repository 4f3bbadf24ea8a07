# Prometheus alert rules for profpipe; docs/alerts.md explains them.
#
# A counter for a reason appears with its first event, which `increase` alone would miss. So a rule on a counter also
# fires for a series that is above 0 and did not exist ten minutes ago.
groups:
  - name: profpipe
    rules:
      - alert: ProfpipeExporterLosingProfiles
        expr: |
          (profpipe_exporter_profiles_total{outcome="dropped", reason!="empty"} > 0
            unless profpipe_exporter_profiles_total offset 10m)
          or increase(profpipe_exporter_profiles_total{outcome="dropped", reason!="empty"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            Exporter {{ $labels.exporter }} on {{ $labels.instance }} lost profiles ({{ $labels.reason }}). Read the
            backend's last reply on the status page, and mend the backend or enlarge sending_queue.
      - alert: ProfpipeReceiverRefusingProfiles
        expr: |
          (profpipe_receiver_profiles_total{outcome="refused", reason!~"connect|dns|paused|target_gone"} > 0
            unless profpipe_receiver_profiles_total offset 10m)
          or increase(profpipe_receiver_profiles_total{outcome="refused", reason!~"connect|dns|paused|target_gone"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Receiver {{ $labels.receiver }} on {{ $labels.instance }} refused profiles ({{ $labels.reason }}). Find
            the target, sender or file in the log, and mend it or raise the limit that it meets.
      - alert: ProfpipeProcessorLosingProfiles
        expr: |
          (profpipe_processor_dropped_profiles_total{reason!~"filtered|baseline|unchanged|late"} > 0
            unless profpipe_processor_dropped_profiles_total offset 10m)
          or increase(profpipe_processor_dropped_profiles_total{reason!~"filtered|baseline|unchanged|late"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Processor {{ $labels.processor }} of pipeline {{ $labels.pipeline }} on {{ $labels.instance }} lost
            profiles ({{ $labels.reason }}). Find their source in the log, and check its temporality; report a panic
            as a bug.
      - alert: ProfpipeSheddingForMemory
        expr: |
          (profpipe_memory_shed_total > 0
            unless profpipe_memory_shed_total offset 10m)
          or increase(profpipe_memory_shed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} is short of memory, and shed work ({{ $labels.part }}). Raise service.memory_limit
            and the container's limit, or spread the load over more replicas.
      - alert: ProfpipeStoredFileCorrupt
        expr: |
          (profpipe_storage_corrupt_files_total > 0
            unless profpipe_storage_corrupt_files_total offset 10m)
          or increase(profpipe_storage_corrupt_files_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} found a damaged file in its storage, and lost what it held. Check the disk, and
            that service.storage.fsync is on.
      - alert: ProfpipeStorageFailing
        expr: |
          (profpipe_storage_errors_total > 0
            unless profpipe_storage_errors_total offset 10m)
          or increase(profpipe_storage_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot use its storage, so a crash would lose its queues. Read the error in the
            log, and mend the disk or the directory's permissions.
      - alert: ProfpipeQueueNearlyFull
        expr: |
          profpipe_exporter_queued_requests / profpipe_exporter_queue_max_requests > 0.8
          or profpipe_exporter_queued_bytes / profpipe_exporter_queue_max_bytes > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            The queue of exporter {{ $labels.exporter }} on {{ $labels.instance }} is over 80% full. Mend the backend,
            or enlarge sending_queue; a reload keeps what is queued.
      - alert: ProfpipeReloadFailed
        expr: profpipe_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} rejected its configuration, and is not running it. Mend the error that the log or
            profpipe validate shows, before the next restart.
      - alert: ProfpipeRestartRequired
        expr: profpipe_config_restart_required == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.instance }} has a changed setting that a reload cannot apply. Restart it.
      - alert: ProfpipeTargetsDown
        expr: profpipe_pprof_targets{state="down"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Receiver {{ $labels.receiver }} on {{ $labels.instance }} has targets that give no profiles. Read their
            errors on the status page, and mend or remove them.
      - alert: ProfpipeDiscoveryFailing
        expr: profpipe_pprof_discovery_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Receiver {{ $labels.receiver }} on {{ $labels.instance }} cannot read its {{ $labels.source }} discovery,
            so its targets are going stale. Read the error in the log, and mend the file, the service or the
            permissions.
