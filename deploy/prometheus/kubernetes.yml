# prometheus.yml for a Prometheus inside the cluster. It finds the pods of deploy/kubernetes.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: stream-svm
    # In Prometheus's pod, mount the key http-token of the Secret stream-svm at this path.
    authorization: {credentials_file: /etc/stream-svm/http-token}
    dns_sd_configs:
      # One name for each model: MODEL-pods.NAMESPACE.svc.cluster.local
      - names: [stream-svm-pods.default.svc.cluster.local]
        type: A
        port: 8000
    relabel_configs:
      - source_labels: [__meta_dns_name]
        regex: ([^.]+)-pods\..*
        target_label: model
