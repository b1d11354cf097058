import math

import pytest

from stream_svm.errors import Reason
from stream_svm.limits import MAX_KEPT_BYTES, MAX_NESTING
from stream_svm.messages import Decoder
from stream_svm.messages.registry import Registry
from stream_svm.options import Fields
from tests.messages.outcomes import avro_record, encoded

INNER = {"card": "c1", "user": {"age": 3}, "y": 1}
RECORD = {"id": 7, "features": INNER, "weight": 2, "at": "2024-03-01", "meta": {"shop": [1]}}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("features.card", "c1"),
        ("features.user.age", 3),
        ("features.y", 1),
        ("features", INNER),
        ("meta.shop", [1]),
        ("id", 7),
        ("weight", 2),
        ("at", "2024-03-01"),
        ("meta.absent", None),
        (".", RECORD),
    ],
)
def test_any_path_is_kept_as_written_and_changes_nothing_else(path, expected):
    decoder = Decoder(Fields(label="features.y", time="at", keep=(path,)))
    batch = decoder.decode([encoded(RECORD), b"{", None])
    assert repr(batch.kept) == repr([{path: expected}, None, None])
    assert (batch.features[0], batch.labels[0]) == ({"card": "c1", "user": {"age": 3}}, 1)


def keep(value):
    return Decoder(Fields(keep=("k",))).decode([encoded({"features": {}, "k": value})])


def test_what_json_cannot_hold_is_respelled(schema_registry):
    assert keep([math.nan, {"a\ud800": -math.inf}]).kept == [{"k": [None, {"a?": None}]}]
    write = schema_registry.avro(avro_record("Row", k="bytes", label="int"))
    decoder = Decoder(Fields(keep=("k",)), Registry(schema_registry.url, {}))
    assert decoder.decode([write({"k": b"\0\xff", "label": 1})]).kept == [{"k": "0x00ff"}]


def test_the_limits_are_exact():
    text, nested = "x" * (MAX_KEPT_BYTES - len('{"k":""}')), 1
    for _ in range(MAX_NESTING):
        nested = [nested]
    assert (keep(text).kept, keep(nested).kept) == ([{"k": text}], [{"k": nested}])
    for value, reason in (text + "x", Reason.TOO_LARGE), ([nested], Reason.TOO_DEEP):
        batch = keep(value)
        assert (batch.kept, batch.features, batch.faults[0].reason) == ([None], [None], reason)
        assert "--keep" in batch.faults[0].detail


def test_keeping_a_feature_does_not_turn_a_late_label_into_an_example():
    values = [b'{"id":1,"label":1}', b'{"id":1,"features":{}}']
    assert Decoder(Fields(keep=("features.x",))).decode(values).features == [None, {}]
