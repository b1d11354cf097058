"""Schema ids in record headers, and in the registry's contexts."""

import json
import random

from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField

from stream_svm.errors import Reason
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from tests.messages.outcomes import FLAT, avro_record

ROW = json.dumps(avro_record("Row", first="long", x="long"))
KEY = json.dumps(avro_record("Key", id="long"))


def decode(server, values, keys=(), **origin):
    return Decoder(FLAT, Registry(server.url, {})).decode(values, keys, **origin)


def test_ids_in_headers_cost_one_request_for_each_schema(schema_registry):
    """Each body starts with a zero byte, as a frame does."""
    rows = [{"first": 0, "x": 10**9 + i} for i in range(5)]
    written = [schema_registry.in_headers(AvroSerializer, row, schema_str=ROW) for row in rows]
    key, of_key = schema_registry.in_headers(
        AvroSerializer, {"id": 33}, MessageField.KEY, schema_str=KEY
    )
    values, headers = [value for value, _ in written], [own + of_key for _, own in written]
    schema_registry.requests.clear()
    batch = decode(schema_registry, [*values, None], [key] * 6, headers=[*headers, headers[0]])
    assert (batch.features, batch.ids, batch.faults) == ([*rows, None], ["33"] * 5 + [None], {})
    assert len(schema_registry.requests) == 2


def test_json_schema_and_a_numeric_id_in_a_header(schema_registry):
    value, headers = schema_registry.in_headers(
        JSONSerializer, {"x": 1}, schema_str='{"title": "Row"}'
    )
    frame = schema_registry.register("s", ROW)
    batch = decode(
        schema_registry,
        [value, b"\2\4", b'{"x": 3}'],
        headers=[headers, [("trace", None), ("__value_schema_id", frame)], None],
    )
    assert batch.features == [{"x": 1}, {"first": 1, "x": 2}, {"x": 3}]


def test_headers_that_name_no_readable_schema_make_dead_letters(schema_registry):
    rng, names = random.Random(0), ["__value_schema_id", "apicurio.value.globalId"]
    frames = [b"x", b"\0", b"\1" + rng.randbytes(16), b"\0" + rng.randbytes(4)]
    headers = [[(name, frame)] for name in names for frame in frames]
    for schema_registry.has_guids in True, False:
        faults = decode(schema_registry, [b"\2\4"] * len(headers), headers=headers).faults
        assert [fault.reason for fault in faults.values()] == [Reason.BAD_SCHEMA] * len(headers)
        assert "apicurio.registry.headers.enabled" in faults[len(headers) - 1].detail


def test_an_id_is_read_in_the_context_of_its_topic(schema_registry):
    registry = Registry(schema_registry.url, {})
    for context, topic in ("", "here"), (":.eu:", "there"):
        schema_registry.register(f"{context}place", avro_record("Place", **{topic: "long"}))
        link = {"name": "Place", "subject": "place", "version": 1}
        row = avro_record("Row", **{f"from_{topic}": "Place"})
        frame = schema_registry.register(f"{context}{topic}-value", row, references=[link])
        assert frame == b"\0\0\0\0\2"
    for topic, meant in ("there", "there"), ("here", "here"), ("with-no-subject", "here"):
        batch = Decoder(FLAT, registry).decode([frame + b"\2"], topic=topic)
        assert batch.features == [{f"from_{meant}": {meant: 1}}]
