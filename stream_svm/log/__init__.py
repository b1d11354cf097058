"""Kafka behind one interface. `--help` imports this file, so it imports nothing."""

CLIENTS = ("librdkafka", "kafka-python")
