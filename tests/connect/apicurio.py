"""The daemon against a real registry, Apicurio's, through its Confluent API: `make debezium`."""

import json
from contextlib import closing

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from stream_svm.log.connect import connect
from tests.connect import servers
from tests.messages.payments import AVRO, PROTO, as_json, as_protobuf, payments
from tests.support.daemon import Process, cli
from tests.support.streams import read_jsonl, write_jsonl
from tests.support.topics import dead_letters, published, send

JSON_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
OPTIONS = ["--features-field=.", "--time-field=at"]


@pytest.fixture
def registry(tmp_path):
    with servers.apicurio(tmp_path) as url:
        yield url


def writers(url):
    """It refuses the Protobuf schemas of Confluent's serializer, so their text is registered."""
    client = SchemaRegistryClient({"url": url})

    def frame(subject, text, kind):
        return b"\0" + client.register_schema(subject, Schema(text, kind)).to_bytes(4, "big")

    avro = AvroSerializer(client, json.dumps(AVRO), conf={"subject.name.strategy.type": "TOPIC"})
    of_json = frame("json", json.dumps(JSON_SCHEMA), "JSON")
    of_protobuf = frame("protobuf", PROTO, "PROTOBUF") + b"\0"
    return [
        lambda row: avro(row, SerializationContext("avro", MessageField.VALUE)),
        lambda row: of_json + json.dumps(as_json(row)).encode(),
        lambda row: of_protobuf + as_protobuf(row).SerializeToString(),
    ]


def test_avro_json_schema_and_protobuf_match_replay(registry, broker, name, tmp_path):
    rows, write = list(payments()), writers(registry)
    junk = [b"\0an unknown id", b"\1a GUID, which this registry has no route for"]
    with closing(connect(broker.address, "librdkafka", {})) as log:
        log.create_topic(name, 1, {})
        send(log, name, [*junk, *(write[i % 3](row) for i, row in enumerate(rows))])
        where = ["--bootstrap-servers", broker.address, "--name", name, "--input", name]
        with Process(*where, "--schema-registry", registry, *OPTIONS) as daemon:
            daemon.ready(300).wait_for("predictions_total", len(rows))
        found, refused = published(log, name), dead_letters(log, name)
    assert [(value, why["reason"]) for value, why in refused] == [(v, "bad_schema") for v in junk]

    file = write_jsonl(tmp_path / "rows.jsonl", map(as_json, rows))
    cli("replay", file, *OPTIONS, "--predictions", tmp_path / "out")
    assert [p["score"] for p in found] == [p["score"] for p in read_jsonl(tmp_path / "out")]
