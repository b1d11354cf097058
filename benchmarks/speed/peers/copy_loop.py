"""The floor: copies one topic to another, in stream-svm's transactions, and looks at nothing."""

import sys
import time

from confluent_kafka import Consumer, Producer

from benchmarks.speed.peers import BATCH, COMMIT_SECONDS, CONSUMER, PRODUCER, calm_the_collector


def main(address: str, name: str, topic: str, _kind: str) -> None:
    cluster = {"bootstrap.servers": address}
    group = {"group.id": name, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(cluster | CONSUMER | group)
    consumer.subscribe([topic])
    unbounded = {"queue.buffering.max.messages": 0}  # Each commit empties the queue.
    producer = Producer(cluster | PRODUCER | unbounded | {"transactional.id": name})
    producer.init_transactions()
    produce, output = producer.produce, f"{name}.predictions"
    calm_the_collector()
    due = time.monotonic() + COMMIT_SECONDS
    while True:
        producer.begin_transaction()
        copied = 0
        while not copied or time.monotonic() < due:
            left = due - time.monotonic()
            records = consumer.consume(BATCH, left if left > 0 else COMMIT_SECONDS / 4)
            copied += len(records)
            for record in records:
                produce(output, record.value(), record.key())
        due = time.monotonic() + COMMIT_SECONDS
        offsets = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
