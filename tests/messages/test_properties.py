"""What holds for any bytes, and for any shape of the same stream."""

import csv
import json
import math
import random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_svm.compiled.strings import ByteStrings
from stream_svm.errors import Fault
from stream_svm.features.packing import encode_all
from stream_svm.files import ExampleFile
from stream_svm.messages import Decoder
from stream_svm.messages.parts import PARTS
from stream_svm.messages.projection import Projection
from stream_svm.messages.records import RecordReader
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields, ModelOptions
from tests.messages.outcomes import (
    FLAT,
    SKIPPED,
    avro_record,
    change,
    change_with_schema,
    decimal_field,
    encoded,
    inside,
    outcomes,
    struct,
    unscaled,
)
from tests.support.registry import StandInRegistry

LAYOUTS = [
    Fields(),
    FLAT,
    inside("after"),
    inside("payload"),
    inside("payload.after"),
    Fields(features="payload.x", label="payload.label", id="after.x.id"),
    Fields(time="value", keep=("x", "weight", "features.x")),
    Fields(features=".", time="value", keep=("x", "id", "value")),
    Fields(features="", id="after.id", time="value"),
    Fields(features="", id="payload.id", label_value="1"),
]
NAMES = ["id", "label", "weight", "features", "x", "payload", "after", "schema", "payload.x"]
NAMES += ["op", "before", "__deleted", "scale", "value"]
SCALARS = st.one_of(
    st.sampled_from([None, True, False, 0, 1, -1, "d", "true", "false", "B9A=", "\ud800", 2**64]),
    st.sampled_from([{"scale": 1, "value": "B9A="}, '{"x": {"$numberLong": "1"}, "label": 1}']),
    st.floats(),
    st.text(max_size=3),
)
TREES = st.recursive(
    SCALARS,
    lambda below: st.lists(below, max_size=2) | st.dictionaries(st.sampled_from(NAMES), below),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.sampled_from(NAMES), TREES, max_size=4)
VALUES = st.one_of(
    st.none(),
    st.binary(max_size=20),
    OBJECTS,
    OBJECTS.map(change),
    OBJECTS.map(lambda row: change_with_schema(row, decimal_field("x", 2))),
)


def stream(size):
    rng = random.Random(0)
    for i in range(size):
        features = {
            "price": rng.randrange(-(10**6), 10**6) / 100,
            "rate": rng.gauss(0, 1) * 10 ** rng.randrange(-20, 20),
            "count": rng.choice([None, rng.randrange(1000)]),
            "city": rng.choice(["Delft", "São Paulo", '北京, "北"', "Male"]),
            "new": rng.random() < 0.5,
        }
        yield f"e{i}", features, rng.choice(["ham", "spam", None]), rng.choice([None, 2.5])


def flat(id_, features, label, weight):
    return {"id": id_, **features, "label": label, "weight": weight}


@pytest.fixture(scope="module")
def shapes():
    """The same examples in every shape, each with its decoder."""
    rows = [flat(*example) for example in stream(200)]
    nested = [dict(zip(("id", "features", "label", "weight"), e, strict=True)) for e in stream(200)]
    cents = [row | {"price": unscaled(round(row["price"] * 100))} for row in rows]
    price = decimal_field("price", 2)
    kinds = {"id": "string", "price": "double", "rate": "double", "count": ["null", "long"]}
    kinds |= {"city": "string", "new": "boolean"}
    kinds |= {"label": ["null", "string"], "weight": ["null", "double"]}
    with StandInRegistry() as server:
        registry = Registry(server.url, {})
        streams = {
            "nested": (Fields(), nested),
            "flat": (FLAT, rows),
            "connect": (
                inside("payload"),
                [{"schema": struct(price), "payload": r} for r in cents],
            ),
            "debezium": (inside("payload.after"), [change_with_schema(r, price) for r in cents]),
            "debezium without schemas": (inside("after"), map(change, rows)),
            "avro": (FLAT, map(server.avro(avro_record("Row", **kinds)), rows)),
            "json schema": (FLAT, map(server.json_schema({"title": "Row"}, "other"), rows)),
        }
        yield {
            name: (Decoder(fields, registry), list(map(encoded, values)))
            for name, (fields, values) in streams.items()
        }


def test_every_shape_decodes_alike(shapes):
    for name, (decoder, values) in shapes.items():
        assert repr(outcomes(decoder, values)) == repr(list(stream(200))), name


def test_a_table_decodes_like_the_json(tmp_path):
    rows = [flat(*example) for example in stream(5000)]
    with open(tmp_path / "rows.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    table = ExampleFile(file.name, Fields(weight="weight"), ModelOptions())
    decoded = [x for part in table.batches() for x in outcomes(Decoder(table.fields), part.values)]
    assert list(map(repr, decoded)) == list(map(repr, stream(5000)))


def check_fit_to_publish(result):
    if isinstance(result, Fault):
        assert result.detail.isprintable()
        assert len(result.detail.encode()) < 1000
    elif result != SKIPPED:
        id_, features, label, weight = result
        json.dumps([id_, label, weight], allow_nan=False, ensure_ascii=False).encode()
        assert isinstance(features, dict | list) or (features is None and label is not None)
        assert weight is None or weight >= 0


def everything(decoder, values, keys):
    batch = decoder.decode([encoded(value) for value in values], keys)
    times = [None] * len(values) if batch.times is None else batch.times.tolist()
    kept = batch.kept or [None] * len(values)
    return list(zip(outcomes(decoder, values, keys), times, kept, strict=True))


def check_packed_alike(decoder, values, keys=()):
    """Features that come packed are the bytes that their objects would give. Returns how many."""
    plain, opaque = (decoder.decode(values, keys, opaque=flag) for flag in (False, True))
    assert repr(plain._replace(features=None)) == repr(opaque._replace(features=None))
    packed = [each if type(each) is bytes else encode_all([each]) for each in opaque.features]
    assert packed == [encode_all([each]) for each in plain.features]
    return sum(type(each) is bytes for each in opaque.features)


@pytest.mark.parametrize("name", ["nested", "flat"])
def test_ordinary_json_needs_no_objects_for_its_features(shapes, name):
    decoder, values = shapes[name]
    assert check_packed_alike(decoder, [*values, b"{", b'{"features": {"x": NaN}}']) == len(values)


def read_in_full(decoder, value, key):
    """One record's result with the projection made to read nothing, and proof that it did not."""

    def nothing(projection, *_):
        return project(projection, ByteStrings.of([None]))

    project, read, seen = Projection.read, RecordReader.read, []
    with (
        patch.object(Projection, "read", nothing),
        patch.object(RecordReader, "read", lambda *given: read(*seen.append(given) or given)),
    ):
        [result] = everything(decoder, [value], [key])
    assert seen
    return result


@pytest.mark.parametrize("fields", LAYOUTS)
def test_the_projection_reads_an_ordinary_record_of_each_layout(fields):
    """Otherwise the next test would compare the record reader with itself."""
    row = {"id": 1, "label": 1, "x": {"y": 1}, "value": 1}
    record = row | {
        "features": {},
        "after": {"id": 1, "y": 1},
        "payload": row | {"after": {"y": 1}},
    }
    with patch.object(RecordReader, "read") as reader:
        [result] = outcomes(Decoder(fields), [record])
    assert not reader.called
    assert result != SKIPPED and not isinstance(result, Fault)


DECODERS = list(map(Decoder, LAYOUTS))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(VALUES, VALUES), max_size=4))
def test_any_record_has_one_outcome_whatever_the_path_or_batch(records):
    values, keys = [value for value, _ in records], [encoded(key) for _, key in records]
    for decoder in DECODERS:
        alone = [read_in_full(decoder, v, k) for v, k in zip(values, keys, strict=True)]
        assert repr(everything(decoder, values, keys)) == repr(alone)
        check_packed_alike(decoder, list(map(encoded, values)), keys)
        for result, _, kept in alone:
            check_fit_to_publish(result)
            json.dumps(kept, allow_nan=False, ensure_ascii=False).encode()


EDGES = [None, True, 0, -1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 10**9, 10**9 + 1, 10**400]
EDGES += [0.5, 1e308, math.nan, math.inf, "", "\ud800", "2024-03-01", [], {}, {"long": 5}]
EDGES += ["é" * length for length in (256, 257, 1024, 1025)]


@pytest.mark.parametrize("part", [part.name for part in PARTS])
@pytest.mark.parametrize("features", ["features", "."])
def test_both_readers_draw_each_line_in_the_same_place(part, features):
    decoder = Decoder(Fields(features=features, time="time"))
    values = [{"features": {"x": 1}, "time": 1, part: edge} for edge in EDGES]
    alone = [read_in_full(decoder, value, None) for value in values]
    assert repr(everything(decoder, values, ())) == repr(alone)


def mutated(value, rng):
    start = rng.randrange(len(value))
    insert = rng.choice([b"", rng.randbytes(1), rng.randbytes(4), b'"', b"{", b"null", b"e999"])
    return value[:start] + insert + value[start + rng.choice([0, 1, 1, 4, len(value)]) :]


def test_a_damaged_record_has_one_outcome(shapes, monkeypatch):
    monkeypatch.setattr("stream_svm.messages.registry.LAG_SECONDS", 0)
    rng = random.Random(0)
    for name, (decoder, values) in shapes.items():
        damaged = [mutated(value, rng) for value in values * 5]
        results = outcomes(decoder, damaged, damaged[::-1])
        if values[0].startswith(b"{"):
            check_packed_alike(decoder, damaged[:100])
        for result in results:
            check_fit_to_publish(result)
        assert 0 < sum(isinstance(result, Fault) for result in results) < len(results), name
