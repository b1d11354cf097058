# promtool test rules deploy/prometheus/rules_test.yml
# Each test holds models that must raise its alert beside models that must not.
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m

tests:
  - name: losses are weighted by each process's examples
    interval: 1m
    input_series:
      - {series: 'stream_svm_examples_total{model="m", instance="a"}', values: 0+180x10}
      - {series: 'stream_svm_examples_total{model="m", instance="b"}', values: 0+60x10}
      - {series: 'stream_svm_examples_total{model="m", instance="standby"}', values: 0x10}
      - {series: 'stream_svm_hinge_loss_total{model="m", instance="a"}', values: 0+60x10}
      - {series: 'stream_svm_hinge_loss_total{model="m", instance="b"}', values: 0+60x10}
      - {series: 'stream_svm_hinge_loss_total{model="m", instance="standby"}', values: 0x10}
      - {series: 'stream_svm_examples_total{model="idle"}', values: 9x10}
      - {series: 'stream_svm_hinge_loss_total{model="idle"}', values: 3x10}
    promql_expr_test:
      - expr: model:stream_svm_hinge_loss:mean5m
        eval_time: 10m
        exp_samples: [{labels: 'model:stream_svm_hinge_loss:mean5m{model="m"}', value: 0.5}]

  - name: a shard reported by two processes counts once
    interval: 1m
    input_series:
      - {series: 'stream_svm_consumer_lag{model="m", shard="0", instance="a"}', values: 5x1}
      - {series: 'stream_svm_consumer_lag{model="m", shard="0", instance="b"}', values: 7x1}
      - {series: 'stream_svm_consumer_lag{model="m", shard="1", instance="b"}', values: 20x1}
    promql_expr_test:
      - expr: model:stream_svm_consumer_lag:sum
        eval_time: 1m
        exp_samples: [{labels: 'model:stream_svm_consumer_lag:sum{model="m"}', value: 27}]

  - name: no active instance
    interval: 1m
    input_series:
      - {series: 'up{job="stream-svm", model="down"}', values: 0x20}
      - {series: 'up{job="stream-svm", model="gone"}', values: 1x3 stale}
      - {series: 'stream_svm_shards{model="gone"}', values: 1x3 stale}
      - {series: 'stream_svm_shards{model="half"}', values: 2x20}
      - {series: 'stream_svm_owned_shards{model="half"}', values: 1x20}
      - {series: 'stream_svm_ready{model="half"}', values: 1x20}
      - {series: 'stream_svm_shards{model="no-broker"}', values: 1x20}
      - {series: 'stream_svm_owned_shards{model="no-broker"}', values: 1x20}
      - {series: 'stream_svm_ready{model="no-broker"}', values: 0x20}
      - {series: 'up{job="stream-svm", model="took-over", instance="a"}', values: 0x20}
      - {series: 'up{job="stream-svm", model="took-over", instance="b"}', values: 1x20}
      - {series: 'stream_svm_shards{model="took-over", instance="b"}', values: 1x20}
      - {series: 'stream_svm_owned_shards{model="took-over", instance="b"}', values: 0x18 1 1}
      - {series: 'stream_svm_ready{model="took-over", instance="b"}', values: 1x20}
    promql_expr_test:
      - expr: count by (model) (ALERTS{alertname="StreamSVMNoActiveInstance", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{model="down"}', value: 1}
          - {labels: '{model="gone"}', value: 1}
          - {labels: '{model="half"}', value: 1}
          - {labels: '{model="no-broker"}', value: 1}
    alert_rule_test:
      - {alertname: StreamSVMNoActiveInstance, eval_time: 1m, exp_alerts: []}

  - name: stalled
    interval: 1m
    input_series:
      - {series: 'stream_svm_consumer_lag{model="m", shard="0"}', values: 50x10}
      - {series: 'stream_svm_consumer_lag{model="m", shard="1"}', values: 50x10}
      - {series: 'stream_svm_last_commit_timestamp_seconds{model="m", shard="0"}', values: 0+60x10}
      - {series: 'stream_svm_last_commit_timestamp_seconds{model="m", shard="1"}', values: 0x10}
      - {series: 'stream_svm_consumer_lag{model="idle"}', values: 0x10}
      - {series: 'stream_svm_last_commit_timestamp_seconds{model="idle"}', values: 0x10}
    alert_rule_test:
      - {alertname: StreamSVMStalled, eval_time: 4m, exp_alerts: []}
      - alertname: StreamSVMStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {model: m, shard: "1", severity: critical}
            exp_annotations:
              summary: m has records waiting and commits nothing.
              runbook: docs/runbook.md#streamsvmstalled

  - name: lag growing
    interval: 1m
    input_series:
      - {series: 'stream_svm_consumer_lag{model="m"}', values: 0+5000x30}
      - {series: 'stream_svm_consumer_lag{model="catching-up"}', values: 900000-5000x30}
      - {series: 'stream_svm_consumer_lag{model="slight"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: StreamSVMLagGrowing, eval_time: 10m, exp_alerts: []}
      - alertname: StreamSVMLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m is falling behind its input.
              runbook: docs/runbook.md#streamsvmlaggrowing

  - name: no better than the baseline
    interval: 1m
    input_series:
      - {series: 'stream_svm_examples_total{model="m"}', values: 0+100x60}
      - {series: 'stream_svm_zero_one_loss_total{model="m"}', values: 0+30x60}
      - {series: 'stream_svm_majority_errors_total{model="m"}', values: 0+30x60}
      - {series: 'stream_svm_auc{model="m", window="recent"}', values: 0.51x60}
      - {series: 'stream_svm_examples_total{model="good"}', values: 0+100x60}
      - {series: 'stream_svm_zero_one_loss_total{model="good"}', values: 0+10x60}
      - {series: 'stream_svm_majority_errors_total{model="good"}', values: 0+30x60}
      - {series: 'stream_svm_examples_total{model="one-class"}', values: 0+100x60}
      - {series: 'stream_svm_zero_one_loss_total{model="one-class"}', values: 0x60}
      - {series: 'stream_svm_majority_errors_total{model="one-class"}', values: 0x60}
      - {series: 'stream_svm_examples_total{model="slow"}', values: 0+3x60}
      - {series: 'stream_svm_zero_one_loss_total{model="slow"}', values: 0+2x60}
      - {series: 'stream_svm_majority_errors_total{model="slow"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: StreamSVMNoBetterThanBaseline, eval_time: 10m, exp_alerts: []}
      - alertname: StreamSVMNoBetterThanBaseline
        eval_time: 60m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m errs as often as always guessing the commonest class.
              runbook: docs/runbook.md#streamsvmnobetterthanbaseline

  - name: drift
    interval: 1m
    input_series:
      - {series: 'stream_svm_drift_events_total{model="m"}', values: 0x5 1x30}
      - {series: 'stream_svm_drift_events_total{model="restarted"}', values: 3x5 0x30}
    alert_rule_test:
      - {alertname: StreamSVMDrift, eval_time: 30m, exp_alerts: []}
      - alertname: StreamSVMDrift
        eval_time: 10m
        exp_alerts:
          - exp_labels: {model: m, severity: info}
            exp_annotations:
              summary: m has seen its error rise.
              runbook: docs/runbook.md#streamsvmdrift

  - name: labels stopped
    interval: 1m
    input_series:
      - {series: 'stream_svm_predictions_total{model="m"}', values: 0+100x180}
      - {series: 'stream_svm_examples_total{model="m"}', values: 0+100x10 1000x170}
      - {series: 'stream_svm_model_step{model="m"}', values: 0+100x10 1000x170}
      # With --on-timeout: it learns every example, and one wait ago its input rested.
      - {series: 'stream_svm_predictions_total{model="assuming"}', values: 0+100x180}
      - {series: 'stream_svm_model_step{model="assuming"}', values: 0+100x180}
      - {series: 'stream_svm_examples_total{model="assuming"}', values: 0+100x10 1000x170}
      # Its first examples wait, and a few of them are sent twice.
      - {series: 'stream_svm_predictions_total{model="new"}', values: 0+100x180}
      - {series: 'stream_svm_pending_labels{model="new"}', values: 0+99x180}
      - {series: 'stream_svm_examples_total{model="new"}', values: 0x180}
      - {series: 'stream_svm_expired_examples_total{model="new", cause="timeout"}', values: 0x180}
      - series: 'stream_svm_expired_examples_total{model="new", cause="replaced"}'
        values: 0+1x180
      - {series: 'stream_svm_predictions_total{model="resting"}', values: 0+100x10 1000x170}
      - {series: 'stream_svm_examples_total{model="resting"}', values: 0+100x10 1000x170}
      - {series: 'stream_svm_predictions_total{model="good", instance="a"}', values: 0+100x180}
      - {series: 'stream_svm_examples_total{model="good", instance="a"}', values: 0+1x180}
      - {series: 'stream_svm_examples_total{model="good", instance="standby"}', values: 0x180}
    alert_rule_test:
      - {alertname: StreamSVMLabelsStopped, eval_time: 35m, exp_alerts: []}
      - alertname: StreamSVMLabelsStopped
        eval_time: 50m
        exp_alerts: &unlabelled
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m goes on predicting but has learned nothing for 30 minutes.
              runbook: docs/runbook.md#streamsvmlabelsstopped
      - {alertname: StreamSVMLabelsStopped, eval_time: 3h, exp_alerts: *unlabelled}

  - name: state growing
    interval: 1m
    input_series:
      - {series: 'stream_svm_trim_failures_total{model="m"}', values: 0+12x20}
      - {series: 'stream_svm_trim_failures_total{model="blip"}', values: 0 0 3x18}
    alert_rule_test:
      - {alertname: StreamSVMStateGrowing, eval_time: 10m, exp_alerts: []}
      - alertname: StreamSVMStateGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m cannot delete its old state, which keeps growing.
              runbook: docs/runbook.md#streamsvmstategrowing

  - name: dead letters rising
    interval: 1m
    input_series:
      - {series: 'stream_svm_predictions_total{model="m"}', values: 0x20}
      - {series: 'stream_svm_dead_letters_total{model="m", reason="malformed"}', values: 0+50x20}
      - {series: 'stream_svm_predictions_total{model="few"}', values: 0+1000x20}
      - {series: 'stream_svm_dead_letters_total{model="few", reason="malformed"}', values: 0+5x20}
      - {series: 'stream_svm_predictions_total{model="idle"}', values: 9x20}
      - {series: 'stream_svm_dead_letters_total{model="idle", reason="malformed"}', values: 9x20}
    alert_rule_test:
      - {alertname: StreamSVMDeadLettersRising, eval_time: 5m, exp_alerts: []}
      - alertname: StreamSVMDeadLettersRising
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m cannot use more than 1% of its input.
              runbook: docs/runbook.md#streamsvmdeadlettersrising

  - name: a label topic gone silent
    interval: 5m
    input_series:
      - {series: 'stream_svm_predictions_total{model="m"}', values: 0+100x400}
      - {series: 'stream_svm_late_labels_total{model="m", outcome="joined"}', values: 0+1x12 12x388}
      - {series: 'stream_svm_expired_examples_total{model="m", cause="timeout"}', values: 0+99x400}
      - {series: 'stream_svm_predictions_total{model="never"}', values: 0+100x400}
      - {series: 'stream_svm_late_labels_total{model="never", outcome="joined"}', values: 0x400}
      - series: 'stream_svm_expired_examples_total{model="never", cause="timeout"}'
        values: 0+100x400
      - {series: 'stream_svm_predictions_total{model="resting"}', values: 0+100x12 1200x388}
      - series: 'stream_svm_late_labels_total{model="resting", outcome="joined"}'
        values: 0+1x12 12x388
      - {series: 'stream_svm_predictions_total{model="inline"}', values: 0+100x400}
      - {series: 'stream_svm_late_labels_total{model="inline", outcome="joined"}', values: 0x400}
      - series: 'stream_svm_expired_examples_total{model="inline", cause="timeout"}'
        values: 0x400
    alert_rule_test:
      - {alertname: StreamSVMLabelTopicSilent, eval_time: 6h, exp_alerts: []}
      - alertname: StreamSVMLabelTopicSilent
        eval_time: 8h
        exp_alerts: &silent
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m goes on predicting but has joined no label for 6 hours.
              runbook: docs/runbook.md#streamsvmlabeltopicsilent
          - exp_labels: {model: never, severity: warning}
            exp_annotations:
              summary: never goes on predicting but has joined no label for 6 hours.
              runbook: docs/runbook.md#streamsvmlabeltopicsilent
      - {alertname: StreamSVMLabelTopicSilent, eval_time: 30h, exp_alerts: *silent}

  - name: a field breaks on one shard, and is mended
    interval: 1m
    input_series:
      - {series: 'stream_svm_field_broken{model="m", field="age", shard="0"}', values: 0x5 1x4 0x30}
      - {series: 'stream_svm_field_broken{model="m", field="age", shard="1"}', values: 0x41}
      - {series: 'stream_svm_field_broken{model="m", field="month", shard="0"}', values: 0x41}
      - {series: 'stream_svm_field_shift{model="m", field="month", shard="0"}', values: 1x41}
    alert_rule_test:
      - {alertname: StreamSVMFieldBroken, eval_time: 5m, exp_alerts: []}
      - {alertname: StreamSVMFieldBroken, eval_time: 30m, exp_alerts: []}
      - alertname: StreamSVMFieldBroken
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, field: age, severity: warning}
            exp_annotations:
              summary: "m has a broken field: age."
              runbook: docs/runbook.md#streamsvmfieldbroken

  - name: labels of one class
    interval: 1m
    input_series:
      - {series: 'stream_svm_advice{model="m", topic="one_class"}', values: 0x5 1x20}
      - {series: 'stream_svm_advice{model="rare", topic="one_class"}', values: 0x26}
      - {series: 'stream_svm_advice{model="rare", topic="rare_class"}', values: 1x26}
    alert_rule_test:
      - {alertname: StreamSVMOneClass, eval_time: 8m, exp_alerts: []}
      - alertname: StreamSVMOneClass
        eval_time: 15m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m gets labels of one class only. See --classes and --on-timeout.
              runbook: docs/runbook.md#streamsvmoneclass

  - name: examples pushed out
    interval: 1m
    input_series:
      - series: 'stream_svm_expired_examples_total{model="m", cause="overflow"}'
        values: 0x5 40x30
      - {series: 'stream_svm_expired_examples_total{model="roomy", cause="overflow"}', values: 0x36}
      - series: 'stream_svm_expired_examples_total{model="roomy", cause="timeout"}'
        values: 0+900x36
    alert_rule_test:
      - {alertname: StreamSVMExamplesPushedOut, eval_time: 30m, exp_alerts: []}
      - alertname: StreamSVMExamplesPushedOut
        eval_time: 10m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m drops examples before their deadline, for lack of room.
              runbook: docs/runbook.md#streamsvmexamplespushedout

  - name: a disk fills
    interval: 5m
    input_series:
      - {series: 'stream_svm_state_dir_used_bytes{model="filling", instance="a"}', values: 9x96}
      - series: 'stream_svm_state_dir_free_bytes{model="filling", instance="a"}'
        values: 100000000000-400000000x96
      - {series: 'stream_svm_state_dir_used_bytes{model="low", instance="a"}', values: 9x96}
      - series: 'stream_svm_state_dir_free_bytes{model="low", instance="a"}'
        values: 500000000x96
      - {series: 'stream_svm_state_dir_used_bytes{model="full", instance="a"}', values: 0x96}
      - series: 'stream_svm_state_dir_free_bytes{model="full", instance="a"}'
        values: 1000x96
      - {series: 'stream_svm_ready{model="full", instance="a"}', values: 0x96}
      - {series: 'stream_svm_state_dir_used_bytes{model="roomy", instance="a"}', values: 9x96}
      - series: 'stream_svm_state_dir_free_bytes{model="roomy", instance="a"}'
        values: 100000000000-100000000x96
      - {series: 'stream_svm_state_dir_used_bytes{model="rebuilt", instance="a"}', values: 9x96}
      - series: 'stream_svm_state_dir_free_bytes{model="rebuilt", instance="a"}'
        values: 100000000000-20000000000x2 60000000000x94
      - {series: 'stream_svm_state_dir_used_bytes{model="short-wait", instance="a"}', values: 0x96}
      - series: 'stream_svm_state_dir_free_bytes{model="short-wait", instance="a"}'
        values: 1000x96
    alert_rule_test:
      - {alertname: StreamSVMDiskFilling, eval_time: 10m, exp_alerts: []}
      - alertname: StreamSVMDiskFilling
        eval_time: 7h
        exp_alerts:
          - exp_labels: {model: filling, instance: a, severity: warning}
            exp_annotations:
              summary: filling is running out of disk on a.
              runbook: docs/runbook.md#streamsvmdiskfilling
          - exp_labels: {model: low, instance: a, severity: warning}
            exp_annotations:
              summary: low is running out of disk on a.
              runbook: docs/runbook.md#streamsvmdiskfilling
          - exp_labels: {model: full, instance: a, severity: warning}
            exp_annotations:
              summary: full is running out of disk on a.
              runbook: docs/runbook.md#streamsvmdiskfilling

  - name: predicted and real positives drift apart
    interval: 5m
    input_series:
      - {series: 'stream_svm_predicted_positives_total{model="over"}', values: 0+10x60}
      - series: 'stream_svm_confusion_total{model="over", outcome="true_positive"}'
        values: 0+1x60
      - series: 'stream_svm_confusion_total{model="over", outcome="false_negative"}'
        values: 0+2x60
      - {series: 'stream_svm_predicted_positives_total{model="under"}', values: 0+3x60}
      - series: 'stream_svm_confusion_total{model="under", outcome="true_positive"}'
        values: 0+2x60
      - series: 'stream_svm_confusion_total{model="under", outcome="false_negative"}'
        values: 0+8x60
      - {series: 'stream_svm_predicted_positives_total{model="right"}', values: 0+9x60}
      - series: 'stream_svm_confusion_total{model="right", outcome="true_positive"}'
        values: 0+2x60
      - series: 'stream_svm_confusion_total{model="right", outcome="false_negative"}'
        values: 0+8x60
      - {series: 'stream_svm_predicted_positives_total{model="few"}', values: 0+1x60}
      - series: 'stream_svm_confusion_total{model="few", outcome="true_positive"}'
        values: 0+0x60
      - series: 'stream_svm_confusion_total{model="few", outcome="false_negative"}'
        values: 0+0x60
      - {series: 'stream_svm_predicted_positives_total{model="multiclass"}', values: 0+0x60}
      - series: 'stream_svm_confusion_total{model="multiclass", outcome="true_positive"}'
        values: 0+50x60
      - series: 'stream_svm_confusion_total{model="multiclass", outcome="false_negative"}'
        values: 0+50x60
    alert_rule_test:
      - {alertname: StreamSVMPositivesOff, eval_time: 1h, exp_alerts: []}
      - alertname: StreamSVMPositivesOff
        eval_time: 4h
        exp_alerts:
          - exp_labels: {model: over, severity: warning}
            exp_annotations:
              summary: over predicts over twice or under half the real positives.
              runbook: docs/runbook.md#streamsvmpositivesoff
          - exp_labels: {model: under, severity: warning}
            exp_annotations:
              summary: under predicts over twice or under half the real positives.
              runbook: docs/runbook.md#streamsvmpositivesoff

  # It counts nothing for its first wait of 8 hours. Then it errs exactly as the baseline does.
  - name: a healthy stream with rare positives and --on-timeout raises nothing
    interval: 5m
    input_series:
      - {series: 'stream_svm_predictions_total{model="m"}', values: 0+500x240}
      - {series: 'stream_svm_pending_labels{model="m"}', values: 0+500x96 48000x144}
      - {series: 'stream_svm_examples_total{model="m"}', values: 0x96 500+500x144}
      - {series: 'stream_svm_zero_one_loss_total{model="m"}', values: 0x96 1+1x144}
      - {series: 'stream_svm_majority_errors_total{model="m"}', values: 0x96 1+1x144}
      - {series: 'stream_svm_late_labels_total{model="m", outcome="joined"}', values: 0x96 1+1x144}
      - series: 'stream_svm_expired_examples_total{model="m", cause="timeout"}'
        values: 0x96 499+499x144
      - {series: 'stream_svm_expired_examples_total{model="m", cause="overflow"}', values: 0x240}
      - {series: 'stream_svm_auc{model="m", window="recent"}', values: _x97 0.8x144}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20h])', eval_time: 20h, exp_samples: []}
