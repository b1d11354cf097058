# Standbys answer reads too, so every ready pod is an endpoint.
apiVersion: v1
kind: Service
metadata:
  name: stream-svm
spec:
  selector:
    app.kubernetes.io/name: stream-svm
    app.kubernetes.io/instance: stream-svm
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# Lists every pod in DNS, ready or not, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: stream-svm-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: stream-svm
    app.kubernetes.io/instance: stream-svm
  ports:
    - {name: http, port: 8000, targetPort: http}
