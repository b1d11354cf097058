"""What a model keeps in Kafka: the formats, and how to read them back. See docs/formats.md."""
