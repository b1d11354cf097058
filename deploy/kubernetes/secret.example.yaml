# The Secret's shape. Keep the real one out of version control:
#   kubectl create secret generic stream-svm --from-file=kafka.properties \
#     --from-literal=http-token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Secret
metadata:
  name: stream-svm
stringData:
  http-token: replace-me  # Prometheus needs it too: see ../prometheus/kubernetes.yml.
  kafka.properties: |
    security.protocol=SASL_SSL
    sasl.mechanism=SCRAM-SHA-512
    sasl.username=stream-svm
    sasl.password=replace-me
