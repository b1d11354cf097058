# Kafka, a producer of real data, the daemon, Prometheus and Grafana, for trying things out.
# After `docker compose up`, the dashboard is at http://127.0.0.1:3000 and the live page at
# http://127.0.0.1:8000. `docker compose down --volumes` forgets everything.
name: stream-svm

x-kafka: &kafka
  image: apache/kafka:4.1.1

x-stream-svm: &stream-svm
  build:
    context: .
    dockerfile: deploy/docker/Dockerfile
  restart: on-failure
  depends_on:
    topic:
      condition: service_completed_successfully

services:
  kafka:
    <<: *kafka
    ports: ["127.0.0.1:9092:9092"]
    # Setting any KAFKA_* property drops the image's own configuration, so this one is complete.
    environment:
      CLUSTER_ID: c3RyZWFtLXN2bS1kZW1vIQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The stream never ends, so the disk it takes must.
      KAFKA_LOG_RETENTION_BYTES: 268435456
      KAFKA_LOG_SEGMENT_BYTES: 67108864
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s

  # The daemon refuses to start without its input topic.
  topic:
    <<: *kafka
    entrypoint: [/opt/kafka/bin/kafka-topics.sh]
    command: [--bootstrap-server, "kafka:19092", --create, --if-not-exists, --topic, examples]
    depends_on:
      kafka:
        condition: service_healthy

  # UCI's Website Phishing data, with its labels swapped every 24,000 rows: every two minutes.
  producer:
    <<: *stream-svm
    init: true
    entrypoint: [sh, -c]
    command:
      - >-
        python -m stream_svm.demo.stream 24000 |
        stream-svm produce - --bootstrap-servers kafka:19092 --topic examples --rate 200

  daemon:
    <<: *stream-svm
    command: [run]
    environment:
      STREAM_SVM_BOOTSTRAP_SERVERS: kafka:19092
      STREAM_SVM_INPUT: examples
      STREAM_SVM_NAME: phishing
      STREAM_SVM_HTTP: 0.0.0.0:8000
      # If you add STREAM_SVM_HTTP_TOKEN, give it to Prometheus too: see its prometheus.yml.
    # With STREAM_SVM_LABEL_WAIT, waiting examples are cached here.
    volumes: ["state:/var/lib/stream-svm"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')
      interval: 5s
      start_period: 60s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 30s

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream-svm.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 60s
    depends_on:
      prometheus:
        condition: service_healthy

volumes:
  state:
