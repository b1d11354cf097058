"""From raw messages to predictions. `run` and `replay` share it; it knows nothing of Kafka."""
