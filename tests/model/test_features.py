"""How raw values become named features."""

import datetime
import decimal
import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from stream_svm.errors import Reason
from stream_svm.features.tokens import NUMBER
from stream_svm.limits import MAX_FEATURES_PER_EXAMPLE, MAX_NESTING
from stream_svm.model.encoding.vocabulary import KNOT, MAGNITUDE, STANDARD
from tests.support.learning import coefficients, feed, new_model, strongest

quick = settings(derandomize=True, deadline=None, max_examples=100)


def read(example, **options):
    """An example's features by name. Plain Pegasos's first weights are x in units of its bias."""
    model = new_model(lam=1.0, **options)
    feed(model, [example], [1])
    weights, bias = coefficients(model)
    return {name: weight / bias for name, weight in weights.items()}


@pytest.mark.parametrize(
    ("shape", "length", "options", "bent"),
    [
        (list, 128, {}, 32),
        (lambda v: {"v": v, "x": v[0]}, 200, {}, 33),
        (list, 127, {}, 127),
        (lambda v: dict(enumerate(v)), 128, {}, 128),
        (list, 128, {"legacy_input": True}, 128),
    ],
)
def test_only_the_head_of_a_long_list_gets_knots(shape, length, options, bent):
    vectors = np.random.default_rng(0).normal(size=(200, length)).tolist()
    model, rows = new_model(**options), list(map(shape, vectors))
    feed(model, rows, [int(vector[-1] > 0) for vector in vectors])
    vocabulary, names = model.learner.vocabulary, defaultdict(set)
    for row in vocabulary.named().tolist():
        names[vocabulary.entries.rows["kind"][row]].add(vocabulary.name(row))
    assert len(names[KNOT]) == bent and names[MAGNITUDE] == names[KNOT]
    assert names[STANDARD] == names[NUMBER]
    assert strongest(model, 1)[0][0].endswith(str(length - 1))


def nested(depth):
    example = 1
    for _ in range(depth):
        example = {"a": example}
    return example


@pytest.mark.parametrize(
    ("example", "options", "expected"),
    [
        ({"a": 2, "b": -0.5, "c": True, "d": "NL"}, {}, {"a": 2, "b": -0.5, "c": 1, "d=NL": 1}),
        ({"a": None, "b": math.nan, "c": -math.inf, "d": {}, "e": []}, {}, {}),
        ({"a": {"b": 1, "c": {"d": 2}}, "e": 3}, {}, {"a.b": 1, "a.c.d": 2, "e": 3}),
        ({"v": [1, None, 3], "t": ["x", "y", "x"]}, {}, {"v.0": 1, "v.2": 3, "t=x": 1, "t=y": 1}),
        ({"l": [{"a": 1}, [2]]}, {}, {"l.0.a": 1, "l.1.0": 2}),
        ([5, 6], {}, {"0": 5, "1": 6}),
        ({7: 1, "big": 10**30, "vast": 10**400}, {}, {"7": 1, "big": 1e30}),
        ({"s\ud800": "\udfff"}, {}, {"s?=?": 1}),
        (
            {"a": np.float32(2), "v": np.arange(1, 2), "d": decimal.Decimal(3)},
            {},
            {"a": 2, "v.0": 1, "d": 3},
        ),
        (
            {"a": [7, 7.0, "7", -2.25, True]},
            {"categorical": ("a",)},
            {"a=7": 1, "a=-2.25": 1, "a=true": 1},
        ),
        (
            {"a": " 1e3 ", "b": "", "v": ["-2"]},
            {"numeric": ("a", "b", "v")},
            {"a": 1000, "v.0": -2},
        ),
        ({"a": {"b": b""}, "a.c": 1, "ab": 1}, {"ignore": ("a",)}, {"ab": 1}),
        ({"a": {"b": 1, "c": "2"}}, {"ignore": ("a",), "numeric": ("a.c",)}, {"a.c": 2}),
    ],
)
def test_values(example, options, expected):
    assert read(example, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Free  FREE gin!", {"free", "gin", "!", "free free", "free gin", "gin !"}),
        ("STRASSE\nStraße", {"strasse", "strasse strasse"}),
        ("ДА Ｏｋ", {"да", "ok", "да ok"}),
        ("很好吃", {"很", "好", "吃", "很 好", "好 吃"}),
        ("नमस्ते🙂", {"नमस्ते", "🙂", "नमस्ते 🙂"}),
        ("0800", {"0800", "#4"}),
        (" ", set()),
    ],
)
def test_text_in_any_script(text, expected):
    assert set(read({"t": text}, text=("t",))) == {f"t:{word}" for word in expected}


@quick
@given(st.integers(-(2**63), 2**64 - 1) | st.floats(-1e30, 1e30))
def test_every_number_is_read_whole(number):
    expected = pytest.approx({"a": number}, rel=1e-14, abs=1e-200)
    assert read({"a": number}) == expected
    assert read({"a": repr(number)}, numeric=("a",)) == expected


@quick
@given(st.integers(-(2**63), 2**64 - 1) | st.integers(1, 10**9).map(lambda n: n + 0.01))
def test_a_categorical_number_is_named_as_json_writes_it(number):
    assert list(read({"a": number}, categorical=("a",))) == [f"a={number}"]


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | st.datetimes(timezones=st.just(datetime.UTC)),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text() | st.none(), inner),
    max_leaves=20,
)


@quick
@given(st.lists(anything, max_size=4), st.sampled_from([(), ("0",)]))
def test_anything_packs_to_bytes_that_stand_alone(items, numeric):
    model = new_model(numeric=numeric, text=("1",))
    packed = model.pack(items)
    assert packed.bounds[-1] == len(packed.data)
    for i, item in enumerate(items):
        alone, piece = model.pack([item]), packed.data[packed.bounds[i] : packed.bounds[i + 1]]
        msgpack.decode(piece)
        assert piece == alone.data[alone.bounds[0] :]
        assert packed.faults.get(i) == alone.faults.get(0)


@pytest.mark.parametrize(
    ("example", "reason", "named"),
    [
        ({"a": {"blob": b"x"}}, Reason.BAD_FEATURE, "'a.blob'"),
        ({"thing": object()}, Reason.BAD_FEATURE, "'thing'"),
        ({"a": {(1, 2): 3}}, Reason.BAD_FEATURE, "'a' has a key"),
        ({"n": "12 kg"}, Reason.BAD_FEATURE, "'n' is not a number"),
        ("text", Reason.BAD_FEATURE, "object or a list"),
        (nested(MAX_NESTING + 1), Reason.TOO_DEEP, "'a.a.a"),
        (nested(5000), Reason.TOO_DEEP, "'a.a.a"),
        ({"v": [1] * (MAX_FEATURES_PER_EXAMPLE + 1)}, Reason.TOO_MANY_FEATURES, "'v.100000'"),
        ({"t": " ".join(map(hex, range(60_000)))}, Reason.TOO_MANY_FEATURES, "'t'"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("parses", [False, True])
def test_a_fault_names_its_field_and_spares_its_neighbours(example, reason, named, parses):
    model = new_model(text=("t",), numeric=("n",) if parses or "number" in named else ())
    packed = model.pack([{"x": 1}, example, None, {"x": 2}])
    assert list(packed.faults) == [1]
    assert packed.faults[1].reason == reason
    assert named in packed.faults[1].detail
    assert msgpack.decode(packed.data[packed.bounds[3] :]) == {"x": 2}


def test_examples_at_the_limits_are_learned():
    assert len(read(nested(MAX_NESTING))) == 1
    model = new_model()
    wide = np.random.default_rng(0).normal(size=(6, MAX_FEATURES_PER_EXAMPLE)).tolist()
    feed(model, wide, [1] * 6)
    assert model.step == 6


def test_huge_names_stay_apart_and_take_bounded_room():
    model = new_model()
    yes, no = ({"k" * 100_000: "v" * 100_000 + end} for end in "ab")
    feed(model, [yes, no] * 20, [1, 0] * 20)
    assert feed(model, [yes, no]).classes.tolist() == [1, 0]
    assert len(strongest(model, 5)) == 2
    short = new_model()
    feed(short, [{"k": "a"}, {"k": "b"}] * 20, [1, 0] * 20)
    assert len(model.snapshot()) < len(short.snapshot()) + 1000


def test_the_strongest_features_come_first_by_name():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    model = new_model()
    features = [dict(zip(["noise", "up", "down"], row, strict=True)) for row in x.tolist()]
    feed(model, features, (x @ [0, 1, -2] > 0).tolist())
    (first, down), (second, up) = strongest(model, 2)
    assert (first, second) == ("down", "up")
    assert down < 0 < up
