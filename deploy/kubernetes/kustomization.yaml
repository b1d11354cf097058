# Create the Secret first: see secret.example.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - settings.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: stream-svm
    newName: registry.example.com/stream-svm
