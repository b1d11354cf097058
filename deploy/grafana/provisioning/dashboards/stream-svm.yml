apiVersion: 1
providers:
  - name: stream-svm
    type: file
    options:
      path: /etc/grafana/dashboards
