# The rules and the dashboard need the job name, and a `model` label on every target.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  - job_name: stream-svm
    # Uncomment this if the daemons have --http-token. The file holds the token alone.
    # authorization: {credentials_file: /etc/stream-svm/http-token}
    static_configs:
      # One group for each model, listing all its processes, standbys too.
      - targets: ["daemon:8000"]
        labels:
          model: phishing
