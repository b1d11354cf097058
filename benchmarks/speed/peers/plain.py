"""kafka-python + json + river, with no transactions."""

import json
import sys

from kafka import KafkaConsumer, KafkaProducer

from benchmarks.speed.peers import BATCH, PRODUCER
from benchmarks.speed.peers.learner import Learner


def main(address: str, name: str, topic: str, kind: str) -> None:
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=address,
        group_id=name,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_poll_records=BATCH,
    )
    producer = KafkaProducer(
        bootstrap_servers=address,
        linger_ms=PRODUCER["linger.ms"],
        batch_size=PRODUCER["batch.size"],
    )
    learner, output = Learner(kind), f"{name}.predictions"
    while True:
        for records in consumer.poll(timeout_ms=1000).values():
            for record in records:
                row = json.loads(record.value)
                if prediction := learner.handle(row["id"], row.get("features"), row.get("label")):
                    producer.send(output, json.dumps(prediction).encode(), record.key)


if __name__ == "__main__":
    main(*sys.argv[1:])
