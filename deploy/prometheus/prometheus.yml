# The rules and the dashboard need the job name, and a `model` label on every target.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: stream-svm
    static_configs:
      # One group for each model, listing all its processes, standbys too.
      - targets: ["daemon:8000"]
        labels:
          model: phishing
