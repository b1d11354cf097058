"""Advice on a loss that would mislead, as `replay` and Python give it."""

import json
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

from stream_svm import StreamSVM
from stream_svm.cli import main
from stream_svm.options import ModelOptions
from tests.support import streams
from tests.support.offline import replayed

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=6000)
MIXED = (NOISE + RANDOM.normal(size=6000) > 0).astype(int).tolist()
ROWS = [{"amount": x} for x in NOISE.tolist()]
RARE = [int(i % 100 == 50) for i in range(3000)]


def messages(features, labels):
    return [{"features": x, "label": y} for x, y in zip(features, labels, strict=False)]


def coded(codes, classes=2):
    picks, labels = (
        RANDOM.integers(len(codes), size=1500),
        RANDOM.integers(classes, size=len(codes)),
    )
    features = [row | {"zone": int(codes[i])} for row, i in zip(ROWS, picks, strict=False)]
    return messages(features, labels[picks].tolist())


@pytest.fixture
def advice(tmp_path):
    def advice(stream, *options):
        file = tmp_path / "in.csv"
        if isinstance(stream, str):
            file.write_text(stream)
        else:
            file = streams.write_jsonl(tmp_path / "in.jsonl", stream)
        result = CliRunner().invoke(main, ["replay", str(file), *map(str, options)])
        assert result.exit_code == 0, result.output
        return [line for line in result.stderr.splitlines() if " warning " in line]

    return advice


@pytest.mark.parametrize("options", [(), ("--multiclass",)])
def test_sorted_labels(advice, options):
    stream = messages(ROWS, [i // 50 for i in range(150 if options else 100)])
    (said,) = advice(stream, *options)
    assert "--shuffle" in said
    assert advice(stream, *options, "--shuffle", 1) == []


@pytest.mark.parametrize("labels", [[1, 2] * 20, [1] * 40, [0] * 40])
def test_one_class(advice, labels):
    (said,) = advice(messages(ROWS, labels))
    assert all(words in said for words in ("one class", "--classes", "--on-timeout"))


def test_a_stream_may_start_with_negatives_but_not_turn_to_one_class():
    def topics(labels):
        model = replayed(messages(ROWS, labels)).pipeline.model
        return [each.topic for each in model.health().advice]

    assert topics([0] * 5000) == []
    assert topics([1] * 300) == topics(MIXED[:1000] + [1] * 500) == ["one_class"]


def test_rare_positives_that_are_not_found(advice):
    (said,) = advice(messages(ROWS, RARE))
    assert all(words in said for words in ("--flag-rate 1%", "--class-weight"))
    assert advice(messages(ROWS, RARE), "--flag-rate", "1%") == []
    assert advice(messages([{"sign": "ab"[y]} for y in RARE], RARE)) == []


@pytest.mark.parametrize(
    ("codes", "classes"), [(RANDOM.integers(10_000, 99_999, 100), 2), (range(100, 140), 3)]
)
def test_integer_codes(advice, codes, classes):
    stream = coded(codes, classes)
    (said,) = advice(stream, "--multiclass")
    assert "--categorical zone" in said
    assert advice(stream, "--multiclass", "--categorical", "zone") == []
    assert advice(stream, "--multiclass", "--numeric", "zone") == []


def test_whole_quantities_are_not_codes_even_when_repeated(advice):
    rows = [{"age": int(40 + 10 * x), "cents": int(1e6 * abs(x))} for x in NOISE[:500]]
    assert advice(messages(rows, MIXED) * 6) == []


@pytest.mark.parametrize("option", ["text", "ignore", "categorical", "numeric", "datetime", "per"])
def test_an_option_that_names_no_field(advice, option):
    (said,) = advice(messages(ROWS[:50], MIXED), f"--{option}", "amuont")
    assert f"--{option} names 'amuont'" in said
    assert "did you mean 'amount'" in said


def test_a_cross_that_names_no_field(advice):
    (said,) = advice(messages(ROWS[:50], MIXED), "--cross", "amount,contry")
    assert "--cross names 'contry'" in said


def test_options_that_name_something_get_no_advice(advice):
    rows = [{"a": {"b": 1}, "c.d": 2, "e": None, "v": [1, 2], "x": x} for x in NOISE[:50]]
    named = [word for field in ("a", "c", "e", "v.1") for word in ("--ignore", field)]
    assert advice(messages(rows, MIXED), *named) == []
    table = "x,y,label\n" + "1,2,0\n2,1,1\n" * 10
    assert advice(table, "--ignore", "y") == []
    assert len(advice(table, "--ignore", "z")) == 1


def test_a_broken_field_is_named_and_listed(advice, tmp_path):
    rows = ROWS[:1500] + [{"amount": 100 * row["amount"]} for row in ROWS[1500:]]
    (said,) = advice(messages(rows, MIXED), "--save", tmp_path / "model.json")
    assert "field 'amount' may have a new unit" in said
    command = ["model", "fields", str(tmp_path / "model.json")]
    (field,) = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert (field["field"], field["presence"], field["broken"]) == ("amount", 1, "rescaled")
    assert 70 < field["scale"] < 140
    assert "rescaled by" in CliRunner().invoke(main, command).stdout.splitlines()[1]


def test_python_the_log_and_the_page_say_the_same(caplog):
    stream, model = coded(range(100, 140)), StreamSVM(entity="crad")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.learn_many([each["features"] for each in stream], [each["label"] for each in stream])
    pipeline = replayed(stream, ModelOptions(entity=("crad",)), batch=1500).pipeline
    texts = [each.text for each in pipeline.model.health().advice]
    assert len(texts) == 2
    assert caplog.messages == texts
    for flag in ("entity", "categorical", "numeric"):
        texts = [text.replace(f"--{flag}", f"`{flag}`") for text in texts]
    assert [str(each.message) for each in caught] == texts
