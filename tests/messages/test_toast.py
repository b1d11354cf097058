"""Debezium's placeholder for a large value that an UPDATE left as it was."""

import json
from base64 import b64encode

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from stream_svm.cli import main
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields, ModelOptions
from tests.messages.outcomes import (
    FLAT,
    SKIPPED,
    avro_record,
    change,
    change_with_schema,
    encoded,
    inside,
    outcome,
    outcomes,
)
from tests.messages.protos import classes, message
from tests.support.streams import read_jsonl, write_jsonl

TEXT = "__debezium_unavailable_value"
BYTES = TEXT.encode()
IN_JSON = {
    "text": TEXT,
    "bytea": b64encode(BYTES).decode(),
    "bytea as hex": BYTES.hex(),
    "text[]": [TEXT],
    "bytea[]": [b64encode(BYTES).decode()],
    "int[]": list(BYTES),
    "float[]": list(map(float, BYTES)),
    "uuid[]": ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
    "hstore": {TEXT: TEXT},
}
ENVELOPES = {
    "flattened": (FLAT, lambda row: row),
    "without schemas": (inside("after"), lambda row: change(row, "u")),
    "with schemas": (inside("payload.after"), lambda row: change_with_schema(row, op="u")),
}


def waiting(fields):
    return replace(fields, label_wait=True)


@pytest.mark.parametrize("placeholder", IN_JSON.values(), ids=IN_JSON)
@pytest.mark.parametrize(("fields", "wrap"), ENVELOPES.values(), ids=ENVELOPES)
def test_the_placeholder_is_never_a_feature(fields, wrap, placeholder, caplog):
    rows = [{"id": 1, "x": 2, "big": big, "label": 1} for big in (f"a {TEXT}", placeholder)]
    values = [*map(wrap, rows), wrap(rows[1] | {"label": None})]
    whole, rest = (1, {"x": 2, "big": f"a {TEXT}"}, 1, None), {"x": 2, "big": None}
    assert outcomes(Decoder(fields), values) == [whole, (1, rest, 1, None), (1, rest, None, None)]
    assert caplog.text.count("REPLICA IDENTITY FULL") == caplog.text.count("'big'") == 1
    assert outcomes(Decoder(waiting(fields)), values) == [whole, (1, None, 1, None), SKIPPED]


@pytest.mark.parametrize(
    ("avro", "protobuf", "placeholder"),
    [
        ("string", "string", TEXT),
        ("bytes", "bytes", BYTES),
        ({"type": "array", "items": "long"}, "repeated int64", list(BYTES)),
        ({"type": "map", "values": "string"}, "map string", {TEXT: TEXT}),
    ],
    ids=["text", "bytea", "array", "hstore"],
)
def test_in_avro_and_protobuf(schema_registry, avro, protobuf, placeholder):
    row = {"id": 1, "x": 2, "big": placeholder, "label": 0}
    kinds = {"id": "int64", "x": "int64", "big": protobuf, "label": "optional int32"}
    [Row] = classes(f"toast_{protobuf.split()[0]}", message("Row", **kinds))
    values = [
        schema_registry.avro(avro_record("Row", id="long", x="long", big=avro, label="int"))(row),
        schema_registry.protobuf(Row, "other")(Row(**row)),
    ]
    decoder = Decoder(waiting(FLAT), Registry(schema_registry.url, {}))
    assert outcomes(decoder, values) == [(1, None, 0, None)] * 2


def test_the_features_may_be_one_unchanged_json_column():
    fields = waiting(replace(inside("after"), features="after.data"))
    assert outcome(change({"id": 1, "data": TEXT, "label": 0}), fields) == (1, None, 0, None)
    assert outcome({"id": 1, "features": TEXT}, waiting(Fields())) == SKIPPED


def test_a_row_that_lacks_only_an_ignored_column_is_whole():
    decoder = Decoder(replace(waiting(FLAT), keep=("big",)), options=ModelOptions(ignore=("big",)))
    batch = decoder.decode([encoded({"id": 1, "x": 2, "big": TEXT, "label": 1})])
    assert (batch.features, batch.kept) == ([{"x": 2, "big": None}], [{"big": None}])


def test_the_waiting_example_keeps_its_features_and_gets_the_label(tmp_path):
    rows = []
    for i in range(200):
        row = {"id": i, "x": 1, "note": ("good", "bad")[i % 2], "label": None}
        rows += [row, row | {"note": TEXT}, row | {"note": TEXT, "label": i % 2}]
    file, out = write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    options = ["--features-field=.", "--label-wait=1h", "--json", f"--predictions={out}"]
    done = CliRunner().invoke(main, ["replay", str(file), *options], catch_exceptions=False)
    scores = [prediction["score"] for prediction in read_jsonl(out)]
    assert json.loads(done.stdout)["examples"] == len(scores) == 200
    assert scores[-2] < 0 < scores[-1]
