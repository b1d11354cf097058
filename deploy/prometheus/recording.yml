# Each example is counted by one process only, so counters add up over shards and standbys.
groups:
  - name: stream-svm-recording
    rules:
      - record: model:stream_svm_examples:rate5m
        expr: sum by (model) (rate(stream_svm_examples_total[5m]))

      - record: model:stream_svm_predictions:rate5m
        expr: sum by (model) (rate(stream_svm_predictions_total[5m]))

      - record: model:stream_svm_dead_letters:rate5m
        expr: sum by (model) (rate(stream_svm_dead_letters_total[5m]))

      - record: model:stream_svm_hinge_loss:mean5m
        expr: |
          sum by (model) (rate(stream_svm_hinge_loss_total[5m]))
          / (model:stream_svm_examples:rate5m > 0)

      - record: model:stream_svm_zero_one_loss:mean5m
        expr: |
          sum by (model) (rate(stream_svm_zero_one_loss_total[5m]))
          / (model:stream_svm_examples:rate5m > 0)

      - record: model:stream_svm_majority_error:mean5m
        expr: |
          sum by (model) (rate(stream_svm_majority_errors_total[5m]))
          / (model:stream_svm_examples:rate5m > 0)

      - record: model:stream_svm_predicted_positives:increase1d
        expr: sum by (model) (increase(stream_svm_predicted_positives_total[1d]))

      - record: model:stream_svm_real_positives:increase1d
        expr: |
          sum by (model) (
            increase(stream_svm_confusion_total{outcome=~"true_positive|false_negative"}[1d])
          )

      # During a takeover two processes may report one shard. It counts once.
      - record: model:stream_svm_consumer_lag:sum
        expr: sum by (model) (max by (model, shard) (stream_svm_consumer_lag))
