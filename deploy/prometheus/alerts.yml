# What to do about each alert is in docs/runbook.md.
groups:
  - name: stream-svm-alerts
    rules:
      # The second half covers processes that are down or gone, and so export nothing.
      - alert: StreamSVMNoActiveInstance
        expr: |
          sum by (model) (stream_svm_owned_shards * stream_svm_ready)
            < max by (model) (stream_svm_shards)
          or (
            max by (model) (max_over_time(up{job="stream-svm"}[1d]))
              unless on (model) stream_svm_shards
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has a shard that no ready process serves."
          runbook: docs/runbook.md#streamsvmnoactiveinstance

      # An idle shard commits nothing, so an old commit matters only while records wait.
      - alert: StreamSVMStalled
        expr: |
          max by (model, shard) (stream_svm_consumer_lag) > 0
          unless time() - max by (model, shard) (stream_svm_last_commit_timestamp_seconds) < 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has records waiting and commits nothing."
          runbook: docs/runbook.md#streamsvmstalled

      - alert: StreamSVMLagGrowing
        expr: |
          model:stream_svm_consumer_lag:sum > 10000
          and deriv(model:stream_svm_consumer_lag:sum[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is falling behind its input."
          runbook: docs/runbook.md#streamsvmlaggrowing

      # A long window and a floor on examples keep chance from raising it on a slow stream.
      # Where positives are rare, a useful model errs like the baseline but still ranks them.
      - alert: StreamSVMNoBetterThanBaseline
        expr: |
          sum by (model) (increase(stream_svm_zero_one_loss_total[1h]))
            >= (sum by (model) (increase(stream_svm_majority_errors_total[1h])) > 0)
          and sum by (model) (increase(stream_svm_examples_total[1h])) >= 500
          unless min by (model) (stream_svm_auc{window="recent"}) > 0.55
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} errs as often as always guessing the commonest class."
          runbook: docs/runbook.md#streamsvmnobetterthanbaseline

      - alert: StreamSVMDrift
        expr: sum by (model) (increase(stream_svm_drift_events_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }} has seen its error rise."
          runbook: docs/runbook.md#streamsvmdrift

      # It fires for as long as examples come without labels, and not when the whole stream rests.
      # Nor does it fire while the first examples wait. With --on-timeout the losses count the
      # traffic of one wait ago, which may have rested, so a rising step also keeps it quiet.
      - alert: StreamSVMLabelsStopped
        expr: |
          sum by (model) (increase(stream_svm_predictions_total[30m])) > 0
          and sum by (model) (increase(stream_svm_examples_total[30m])) == 0
          unless max by (model) (delta(stream_svm_model_step[30m])) > 0
          unless (
            sum by (model) (stream_svm_examples_total) == 0
            and sum by (model) (stream_svm_expired_examples_total{cause!="replaced"}) == 0
            and sum by (model) (stream_svm_pending_labels) > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} goes on predicting but has learned nothing for 30 minutes."
          runbook: docs/runbook.md#streamsvmlabelsstopped

      # With --on-timeout, learning goes on without labels. The last part tells that labels are due.
      - alert: StreamSVMLabelTopicSilent
        expr: |
          sum by (model) (increase(stream_svm_predictions_total[30m])) > 0
          and sum by (model) (increase(stream_svm_late_labels_total{outcome="joined"}[6h])) == 0
          and (
            sum by (model) (increase(stream_svm_late_labels_total{outcome="joined"}[1d])) > 0
            or sum by (model) (
              increase(stream_svm_expired_examples_total{cause="timeout"}[1d] offset 6h)
            ) > 0
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} goes on predicting but has joined no label for 6 hours."
          runbook: docs/runbook.md#streamsvmlabeltopicsilent

      - alert: StreamSVMExamplesPushedOut
        expr: |
          sum by (model) (increase(stream_svm_expired_examples_total{cause="overflow"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} drops examples before their deadline, for lack of room."
          runbook: docs/runbook.md#streamsvmexamplespushedout

      # A short wait stays in memory, and so needs no room.
      - alert: StreamSVMDiskFilling
        expr: |
          stream_svm_state_dir_used_bytes > 0
          and (
            stream_svm_state_dir_free_bytes < 1e9
            or predict_linear(stream_svm_state_dir_free_bytes[6h], 86400) < 0
              and stream_svm_state_dir_free_bytes offset 6h
          )
          or stream_svm_state_dir_free_bytes < 3e8 and stream_svm_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is running out of disk on {{ $labels.instance }}."
          runbook: docs/runbook.md#streamsvmdiskfilling

      # A day, and a floor on positives, keep chance from raising it. A multiclass model predicts 0.
      - alert: StreamSVMPositivesOff
        expr: |
          abs(log2(
            (model:stream_svm_predicted_positives:increase1d > 0)
              / model:stream_svm_real_positives:increase1d
          )) > 1
          and model:stream_svm_predicted_positives:increase1d
            + model:stream_svm_real_positives:increase1d >= 150
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} predicts over twice or under half the real positives."
          runbook: docs/runbook.md#streamsvmpositivesoff

      - alert: StreamSVMStateGrowing
        expr: sum by (model) (increase(stream_svm_trim_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} cannot delete its old state, which keeps growing."
          runbook: docs/runbook.md#streamsvmstategrowing

      - alert: StreamSVMDeadLettersRising
        expr: |
          model:stream_svm_dead_letters:rate5m
            / (model:stream_svm_dead_letters:rate5m + model:stream_svm_predictions:rate5m)
          > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} cannot use more than 1% of its input."
          runbook: docs/runbook.md#streamsvmdeadlettersrising

      # A fast stream may take a break as usual within a minute, so the alert outlasts the gauge.
      - alert: StreamSVMFieldBroken
        expr: max by (model, field) (max_over_time(stream_svm_field_broken[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has a broken field: {{ $labels.field }}."
          runbook: docs/runbook.md#streamsvmfieldbroken

      - alert: StreamSVMOneClass
        expr: max by (model) (stream_svm_advice{topic="one_class"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} gets labels of one class only. See --classes and --on-timeout."
          runbook: docs/runbook.md#streamsvmoneclass
