"""confluent-kafka + msgspec + river, in batches, with no transactions."""

import sys

import msgspec
from confluent_kafka import Consumer, Producer

from benchmarks.speed.peers import BATCH, CONSUMER, POLL_SECONDS, PRODUCER, calm_the_collector
from benchmarks.speed.peers.learner import Features, Learner


class Row(msgspec.Struct, gc=False):
    id: str
    features: Features | None = None
    label: int | None = None


def main(address: str, name: str, topic: str, kind: str) -> None:
    cluster = {"bootstrap.servers": address}
    consumer = Consumer(cluster | CONSUMER | {"group.id": name, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    producer = Producer(cluster | PRODUCER)
    decode, encode = msgspec.json.Decoder(Row).decode, msgspec.json.Encoder().encode
    handle, produce, output = Learner(kind).handle, producer.produce, f"{name}.predictions"
    calm_the_collector()
    while True:
        for record in consumer.consume(BATCH, POLL_SECONDS):
            row = decode(record.value())
            if prediction := handle(row.id, row.features, row.label):
                produce(output, encode(prediction), record.key())
        producer.poll(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
