"""The default adapter, on confluent-kafka and the C library inside it."""
