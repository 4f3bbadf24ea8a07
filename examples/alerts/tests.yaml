# Run with `promtool test rules examples/alerts/tests.yaml`. Each check lists all alerts that are firing.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a counter that appears above 0 fires, and then ends
    interval: 1m
    input_series:
      - series: profpipe_exporter_profiles_total{instance="a", exporter="otlp", outcome="dropped", reason="rejected"}
        values: _x20 3+0x30
      - series: profpipe_receiver_profiles_total{outcome="refused", reason="malformed"}
        values: _x20 3+0x30
      - series: profpipe_processor_dropped_profiles_total{reason="panic"}
        values: _x20 3+0x30
      - series: profpipe_memory_shed_total{part="queues"}
        values: _x20 3+0x30
      - series: profpipe_storage_corrupt_files_total
        values: _x20 3+0x30
      - series: profpipe_storage_errors_total
        values: _x20 3+0x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="ProfpipeExporterLosingProfiles"}', value: 1}
          - {labels: '{alertname="ProfpipeReceiverRefusingProfiles"}', value: 1}
          - {labels: '{alertname="ProfpipeProcessorLosingProfiles"}', value: 1}
          - {labels: '{alertname="ProfpipeSheddingForMemory"}', value: 1}
          - {labels: '{alertname="ProfpipeStoredFileCorrupt"}', value: 1}
          - {labels: '{alertname="ProfpipeStorageFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: []
    alert_rule_test:
      - alertname: ProfpipeExporterLosingProfiles
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, exporter: otlp, outcome: dropped, reason: rejected}
            exp_annotations:
              summary: >-
                Exporter otlp on a lost profiles (rejected). Read the backend's last reply on the status page, and
                mend the backend or enlarge sending_queue.
  - name: a counter that rises fires, and its reset by a restart does not
    interval: 1m
    input_series:
      - series: profpipe_exporter_profiles_total{instance="a", exporter="otlp", outcome="dropped", reason="rejected"}
        values: 0+0x20 1+0x20 0+0x10
      - series: profpipe_receiver_profiles_total{outcome="refused", reason="malformed"}
        values: 0+0x20 1+0x20 0+0x10
      - series: profpipe_processor_dropped_profiles_total{reason="panic"}
        values: 0+0x20 1+0x20 0+0x10
      - series: profpipe_memory_shed_total{part="queues"}
        values: 0+0x20 1+0x20 0+0x10
      - series: profpipe_storage_corrupt_files_total
        values: 0+0x20 1+0x20 0+0x10
      - series: profpipe_storage_errors_total
        values: 0+0x20 1+0x20 0+0x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="ProfpipeExporterLosingProfiles"}', value: 1}
          - {labels: '{alertname="ProfpipeReceiverRefusingProfiles"}', value: 1}
          - {labels: '{alertname="ProfpipeProcessorLosingProfiles"}', value: 1}
          - {labels: '{alertname="ProfpipeSheddingForMemory"}', value: 1}
          - {labels: '{alertname="ProfpipeStoredFileCorrupt"}', value: 1}
          - {labels: '{alertname="ProfpipeStorageFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: []
  - name: what is no loss does not fire
    interval: 1m
    input_series:
      - series: profpipe_exporter_profiles_total{outcome="sent"}
        values: _x5 1+1x30
      - series: profpipe_exporter_profiles_total{outcome="dropped", reason="empty"}
        values: _x5 1+1x30
      - series: profpipe_receiver_profiles_total{outcome="accepted"}
        values: _x5 1+1x30
      - series: profpipe_receiver_profiles_total{outcome="refused", reason="paused"}
        values: _x5 1+1x30
      - series: profpipe_receiver_profiles_total{outcome="refused", reason="target_gone"}
        values: _x5 1+1x30
      - series: profpipe_processor_dropped_profiles_total{reason="filtered"}
        values: _x5 1+1x30
      - series: profpipe_processor_dropped_profiles_total{reason="baseline"}
        values: _x5 1+1x30
      - series: profpipe_processor_dropped_profiles_total{reason="unchanged"}
        values: _x5 1+1x30
      - series: profpipe_processor_dropped_profiles_total{reason="late"}
        values: _x5 1+1x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
  - name: a queue that stays near either limit fires
    interval: 1m
    input_series:
      - series: profpipe_exporter_queued_requests{exporter="many"}
        values: 10+0x9 900+0x9 0+0x9
      - series: profpipe_exporter_queued_bytes{exporter="many"}
        values: 1+0x30
      - series: profpipe_exporter_queue_max_requests{exporter="many"}
        values: 1000+0x30
      - series: profpipe_exporter_queue_max_bytes{exporter="many"}
        values: 1000+0x30
      - series: profpipe_exporter_queued_requests{exporter="large"}
        values: 1+0x30
      - series: profpipe_exporter_queued_bytes{exporter="large"}
        values: 10+0x9 900+0x9 0+0x9
      - series: profpipe_exporter_queue_max_requests{exporter="large"}
        values: 1000+0x30
      - series: profpipe_exporter_queue_max_bytes{exporter="large"}
        values: 1000+0x30
      - series: profpipe_exporter_queued_requests{exporter="half"}
        values: 500+0x30
      - series: profpipe_exporter_queued_bytes{exporter="half"}
        values: 500+0x30
      - series: profpipe_exporter_queue_max_requests{exporter="half"}
        values: 1000+0x30
      - series: profpipe_exporter_queue_max_bytes{exporter="half"}
        values: 1000+0x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ProfpipeQueueNearlyFull"}', value: 2}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []
  - name: a fault fires only if it lasts
    interval: 1m
    input_series:
      - series: profpipe_config_last_reload_successful
        values: 1 0 0 1+0x6 0+0x39 1+0x9
      - series: profpipe_config_restart_required
        values: 0 1 1 0+0x6 1+0x39 0+0x9
      - series: profpipe_pprof_targets{state="down"}
        values: 0 2 2 0+0x6 2+0x39 0+0x9
      - series: profpipe_pprof_targets{state="up"}
        values: 5+0x59
      - series: profpipe_pprof_discovery_up{source="http"}
        values: 1 0 0 1+0x6 0+0x39 1+0x9
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="ProfpipeReloadFailed"}', value: 1}
          - {labels: '{alertname="ProfpipeRestartRequired"}', value: 1}
          - {labels: '{alertname="ProfpipeTargetsDown"}', value: 1}
          - {labels: '{alertname="ProfpipeDiscoveryFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples: []
