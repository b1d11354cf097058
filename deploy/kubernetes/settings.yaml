# Any option of `stream-svm run` can be set here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stream-svm
data:
  STREAM_SVM_BOOTSTRAP_SERVERS: kafka.example.com:9093
  STREAM_SVM_INPUT: examples
  STREAM_SVM_SHARDS: "1"
  STREAM_SVM_LABEL_WAIT: 24h
  STREAM_SVM_HTTP: 0.0.0.0:8000
  STREAM_SVM_LOG_FORMAT: json
