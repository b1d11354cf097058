import pytest

from stream_svm.errors import Reason
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields
from tests.messages.outcomes import (
    SKIPPED,
    avro_record,
    change,
    change_with_schema,
    decimal_field,
    outcome,
    struct,
    unscaled,
)

ROW = {"txn": 7, "fraud": "yes", "amount": "B9A=", "features": "none"}
TXN = decimal_field("txn", 0)


def under(prefix, **more):
    return Fields(features="", id=prefix + "txn", label=prefix + "fraud", **more)


@pytest.mark.parametrize(
    ("prefix", "value"),
    [
        ("", ROW),
        ("", ROW | {"features": {"x": 1}, "__deleted": "false"}),
        ("original.", {"original": ROW}),
        ("payload.", {"schema": struct(TXN), "payload": ROW | {"txn": unscaled(7)}}),
        ("after.", change(ROW)),
        ("payload.after.", change_with_schema(ROW | {"txn": unscaled(7)}, TXN)),
    ],
)
def test_nothing_is_read_as_features(prefix, value):
    assert outcome(value, under(prefix)) == (7, None, "yes", None)
    fixed = Fields(features="", id=prefix + "txn", label_value="1")
    assert outcome(value, fixed) == (7, None, "1", None)


def test_values_framed_for_the_registry(schema_registry):
    kinds = dict.fromkeys(ROW, "string") | {"txn": "long"}
    writers = [
        schema_registry.avro(avro_record("Row", **kinds)),
        schema_registry.json_schema({"title": "Row"}, "other"),
    ]
    registry = Registry(schema_registry.url, {})
    for write in writers:
        assert outcome(write(ROW), under(""), registry=registry) == (7, None, "yes", None)


@pytest.mark.parametrize("label_value", [None, "1"])
@pytest.mark.parametrize(
    ("prefix", "value"),
    [
        ("", None),
        ("", ROW | {"__deleted": "true"}),
        ("payload.", {"schema": struct(), "payload": ROW | {"__deleted": "true"}}),
        ("payload.", {"schema": None, "payload": None}),
        ("after.", change(None, op="d", before=ROW)),
        ("after.", {"source": {}, "op": "t"}),
        ("payload.after.", change_with_schema(None, op="d", before=ROW)),
    ],
)
def test_a_deletion_is_no_label_although_it_has_a_key(prefix, value, label_value):
    assert outcome(value, under(prefix, label_value=label_value), key=b"7") == SKIPPED


def test_with_a_label_value_the_key_is_enough():
    assert outcome({"case": 1}, under("", label_value="1"), key=b"7") == ("7", None, "1", None)


@pytest.mark.parametrize(
    ("missing", "reason", "words"),
    [
        ("fraud", Reason.NO_FEATURES, "--label-field, or --label-value"),
        ("txn", Reason.BAD_ID, "--label-id-field"),
        ("at", Reason.BAD_TIME, "--label-time-field"),
    ],
)
def test_a_missing_part_names_its_option(missing, reason, words):
    fault = outcome(ROW | {"at": 5} | {missing: None}, under("", time="at"))
    assert fault.reason == reason
    assert words in fault.detail


def test_the_time_is_read():
    batch = Decoder(under("", time="at", label_value="1")).decode([b'{"txn": 1, "at": 5}'])
    assert batch.times.tolist() == [5000]
