apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-svm
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-svm
      app.kubernetes.io/instance: stream-svm
