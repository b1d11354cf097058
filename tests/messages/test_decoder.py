import math

import pytest

from stream_svm import limits
from stream_svm.errors import Reason
from stream_svm.messages import Decoder
from stream_svm.messages.records import RecordReader
from stream_svm.options import Fields
from tests.messages.outcomes import FLAT, SKIPPED, change, inside, outcome, outcomes

X = {"x": 1}
GOOD = {"id": "a", "features": X, "label": 1}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (GOOD | {"weight": 2, "other": [1]}, ("a", X, 1, 2.0)),
        ({"features": [1, 2.5]}, (None, [1, 2.5], None, None)),
        ({"features": {}, "label": False}, (None, {}, False, None)),
        ({"id": 0, "label": "Spam"}, (0, None, "Spam", None)),
        ({"id": 2**70, "features": X, "weight": 0}, (str(2**70), X, None, 0.0)),
        ({"id": None, "features": X, "label": None, "weight": None}, (None, X, None, None)),
        (b'\xef\xbb\xbf{"features": {"x": 1}}\r\n', (None, X, None, None)),
        (None, SKIPPED),
    ],
)
def test_the_parts_of_a_message(value, expected):
    assert outcome(value) == expected


@pytest.mark.parametrize(
    ("value", "reason", "words"),
    [
        (b"", Reason.MALFORMED, "empty"),
        (b"{", Reason.MALFORMED, "not JSON"),
        (b"\xff\xfe", Reason.MALFORMED, "UTF-8"),
        (b'{"features": {"x": "\xff"}}', Reason.MALFORMED, "UTF-8"),
        (b"[]", Reason.MALFORMED, "a list"),
        (b"null", Reason.MALFORMED, "null"),
        (b'{"features": {"x": ' + b"9" * 5000 + b"}}", Reason.MALFORMED, "digits"),
        ({"id": 1, "x": 2}, Reason.NO_FEATURES, "--features-field"),
        ({"features": "text"}, Reason.BAD_FEATURE, "'features' is a string"),
        (GOOD | {"id": 1.5}, Reason.BAD_ID, "floating-point"),
        (GOOD | {"id": True}, Reason.BAD_ID, "boolean"),
        (GOOD | {"id": "\ud800"}, Reason.BAD_ID, "surrogate"),
        (GOOD | {"id": "x" * 1025}, Reason.BAD_ID, "limit is 1,024"),
        (GOOD | {"weight": -1}, Reason.BAD_WEIGHT, "from 0 to"),
        (GOOD | {"weight": 10**400}, Reason.BAD_WEIGHT, "from 0 to"),
        (GOOD | {"weight": math.nan}, Reason.BAD_WEIGHT, "from 0 to"),
        (GOOD | {"weight": "2"}, Reason.BAD_WEIGHT, "a string"),
        (GOOD | {"weight": True}, Reason.BAD_WEIGHT, "a boolean"),
        (GOOD | {"label": math.nan}, Reason.LABEL_NOT_IN_CLASSES, "finite"),
        (b'{"features": {}, "label": 1e999}', Reason.LABEL_NOT_IN_CLASSES, "finite"),
        (GOOD | {"label": [1]}, Reason.LABEL_NOT_IN_CLASSES, "--classes"),
        (GOOD | {"label": "x" * 9999}, Reason.LABEL_NOT_IN_CLASSES, "limit is 256"),
        (b"[" * 1_000_000, Reason.TOO_DEEP, "nested"),
        (b'{"features":' * 100_000, Reason.TOO_DEEP, "nested"),
        (b"\0\0\0\0\1\2", Reason.BAD_SCHEMA, "--schema-registry"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_record_is_refused_alone(value, reason, words):
    before, fault, after = outcomes(Decoder(Fields()), [GOOD, value, GOOD])
    assert before == after == ("a", X, 1, None)
    assert fault.reason == reason
    assert words in fault.detail
    assert len(fault.detail) < 200


@pytest.mark.parametrize("spelling", [b"NaN", b"Infinity", b"-Infinity", b"1e999"])
def test_a_number_that_is_not_finite_stays_so_for_the_model_to_skip(spelling):
    _, features, label, _ = outcome(b'{"features": {"x": %s, "y": 2}, "label": 1}' % spelling)
    assert not math.isfinite(features["x"])
    assert (features["y"], label) == (2, 1)


def test_the_size_limits_are_exact():
    value = b'{"features": {"x": 1}}'.ljust(limits.MAX_MESSAGE_BYTES)
    key = b"k" * limits.MAX_KEY_BYTES
    assert outcome(value) == (None, X, None, None)
    assert outcome(value + b" ").reason == Reason.TOO_LARGE
    assert outcome(GOOD, key=key) == ("a", X, 1, None)
    assert outcome(GOOD, key=key + b"k").reason == Reason.TOO_LARGE


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        (Fields(), GOOD),
        (FLAT, {"id": "a", "x": 1, "label": 1}),
        (inside("after"), change({"id": "a", "x": 1, "label": 1})),
        (inside("payload"), {"schema": {}, "payload": {"id": "a", "x": 1, "label": 1}}),
    ],
)
def test_only_the_bad_record_is_read_twice(fields, value, monkeypatch):
    seen = []
    read = RecordReader.read
    monkeypatch.setattr(RecordReader, "read", lambda self, x, _: read(self, seen.append(x) or x))
    results = outcomes(Decoder(fields), [value, b"{", value])
    assert results[::2] == [("a", X, 1, None)] * 2
    assert seen == [b"{"]


@pytest.mark.parametrize(
    ("fields", "value", "expected"),
    [
        (FLAT, {"id": 7, "x": 1, "label": 0, "weight": 3}, (7, X, 0, 3.0)),
        (FLAT, {"id": 7, "label": 0}, (7, None, 0, None)),
        (Fields(features="."), {"weight": 70}, (None, {"weight": 70}, None, None)),
        (Fields(features="a.b", label="c.d"), {"a": {"b": X}, "c": {"d": 1}}, (None, X, 1, None)),
        (Fields(features="a.b", label="c.d"), {"a.b": X, "c.d": 1}, (None, X, 1, None)),
        (Fields(features="a.b.c"), {"a": {"b.c": X}}, (None, X, None, None)),
        (Fields(label="c.d"), {"features": X, "c": None}, (None, X, None, None)),
        (Fields(label="features.y"), {"features": {"x": 1, "y": 0}}, (None, X, 0, None)),
        (Fields(label='a"b'), {"features": X, 'a"b': 1}, (None, X, 1, None)),
        (Fields(label="id"), {"features": X, "id": 1}, (1, X, 1, None)),
        (
            Fields(features=".", id="meta.id", label="meta.truth.y"),
            {"x": 1, "meta": {"id": "a", "truth": {"y": 1}, "z": 2}},
            ("a", {"x": 1, "meta": {"z": 2}}, 1, None),
        ),
        (
            Fields(features=".", id="meta.id", label="meta.y"),
            {"meta": {"id": "a", "y": 1}},
            ("a", None, 1, None),
        ),
        (Fields(features=".", label="m.y"), {"x": 1, "m.y": 1, "m": {"y": 0}}, (None, X, 1, None)),
    ],
)
def test_field_mapping_leaks_nothing_into_the_features(fields, value, expected):
    assert outcome(value, fields) == expected


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (None, None),
        (b"", None),
        (b"order-1", "order-1"),
        ("订单".encode(), "订单"),
        (b"{not json", "{not json"),
        (b'"quoted"', "quoted"),
        ({"id": 5}, "5"),
        ({"schema": {"type": "struct"}, "payload": {"id": "a"}}, "a"),
        ({"shop": 2, "order": 5}, '{"order":5,"shop":2}'),
        (b"\xff\xfe", "0xfffe"),
        ((5).to_bytes(8, "big"), "0x0000000000000005"),
    ],
)
def test_the_key_stands_in_for_a_missing_id(key, expected):
    assert outcome({"features": X}, key=key)[0] == expected
    assert outcome(GOOD, key=key)[0] == "a"


@pytest.mark.parametrize("key", [b"k" * (limits.MAX_ID_LENGTH + 1), b'"\\ud800"'], ids=len)
def test_a_key_that_cannot_be_an_id_is_refused(key):
    fault = outcome({"features": X}, key=key)
    assert fault.reason == Reason.BAD_ID
    assert "record key" in fault.detail


def test_an_empty_batch():
    assert outcomes(Decoder(FLAT), [], []) == []


@pytest.mark.parametrize(
    "halves",
    [
        (b'{"features":', b'{"x":1}}'),
        (b'{"id":"a}', b'{b","features":{"x":1}}'),
        (b'{"skipped":"a}', b'{b","features":{"x":1}}'),
        (b'{"features":{"x":[{"y":1}', b'{"y":2}]}}'),
    ],
)
def test_neighbouring_values_never_make_one_message(halves):
    """Two in one value would make up the count."""
    good = b'{"features":{"x":1}}'
    for values in ([*halves, good + b"\n" + good], [good + good], [b"", good + good]):
        assert Decoder(Fields()).decode(values).faults.keys() == set(range(len(values)))
