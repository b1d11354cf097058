"""Where Kafka's Java producer sends a key: partition `key_hash(key) % partitions`."""

from kafka.partitioner.default import murmur2


def key_hash(key: bytes) -> int:
    return int(murmur2(key)) & 0x7FFFFFFF
