"""Advice on a loss that would mislead, as `replay` and Python give it."""

import json
import re
import subprocess
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

from stream_svm import StreamSVM
from stream_svm.cli import main
from stream_svm.options import LabelWait, ModelOptions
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


def test_where_no_label_joins_the_advice_names_no_option_that_is_set(advice):
    stream = [{"id": i, "at": 1_700_000_000 + i, "features": x} for i, x in enumerate(ROWS[:100])]
    (said,) = advice(stream, "--time-field", "at", "--label-wait", "10s", "--on-timeout", "0")
    assert "one class" in said
    assert "their examples' ids" in said
    assert "--" not in said


@pytest.mark.parametrize("assumed", ["0", "1"])
def test_a_stream_may_start_with_many_of_the_assumed_label(assumed):
    stream, wait = messages(ROWS, [None] * 1000), LabelWait(wait_ms=10, on_timeout=assumed)
    model = replayed(stream, label_wait=wait, times=list(range(1000))).pipeline.model
    assert model.report().totals.examples > 900
    assert model.health().advice == []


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


def test_a_table_whose_labels_come_later_is_not_said_to_lack_them(advice, tmp_path):
    rows = "".join(f"e{i},{1_700_000_000 + i},{x}\n" for i, x in enumerate(NOISE[:60]))
    late = "".join(f"e{i},{1_700_000_005 + i},{y}\n" for i, y in enumerate(MIXED[:60]))
    (tmp_path / "late.csv").write_text("id,at,label\n" + late)
    options = ["--time-field", "at", "--label-time-field", "at", "--label-wait", "1m"]
    assert advice("id,at,x\n" + rows, "--label-input", tmp_path / "late.csv", *options) == []


@pytest.fixture
def joined(tmp_path):
    """Replays 40 payments, a minute apart, with a table of labels."""

    def joined(labels, *options, more=""):
        rows = "".join(f"{i},{1_700_000_000 + 60 * i},{i % 7}\n" for i in range(40))
        (tmp_path / "in.csv").write_text("txn,at,x\n" + rows + more)
        (tmp_path / "late.csv").write_text(labels)
        command = ["replay", str(tmp_path / "in.csv"), "--id-field=txn", "--time-field=at"]
        command += [f"--label-input={tmp_path / 'late.csv'}", "--label-wait=10m", "--json"]
        command += ["--label-id-field=ref", "--label-time-field=when"]
        return CliRunner().invoke(main, [*command, *options])

    return joined


VERDICTS = "ref,when,fraud\n1,1700000100,1\n2,1700000200,0\n"


def test_the_label_field_may_be_only_in_the_table_of_labels(joined):
    result = joined(VERDICTS, "--label-field=fraud")
    assert (result.exit_code, json.loads(result.stdout)["examples"]) == (0, 2)
    assert "late.csv: no column is named 'frod'" in joined(VERDICTS, "--label-field=frod").stderr
    said = joined(VERDICTS, "--label-field=frod", "--label-value=1").stderr
    assert "in.csv: --label-field: no column is named 'frod'" in said


def test_an_empty_cell_is_named_by_its_own_column(joined):
    labels = VERDICTS + ",1700000300,1\n4,,1\n5,1700000400,\n"
    said = joined(labels, "--label-field=fraud", more="50,,1\n").stderr
    found = re.findall(r"line (\d+): \w+: no (\w+) in '(\w+)'", said)
    assert sorted(found) == [
        ("4", "id", "ref"),
        ("42", "time", "at"),
        ("5", "time", "when"),
        ("6", "label", "fraud"),
    ]


@pytest.mark.parametrize("table", [False, True])
def test_the_calendar_gets_no_advice(advice, table):
    times = [1_700_000_000 + 3600 * i for i in range(40)]
    rows = [{"at": t, "x": x, "label": t // 3600 % 2} for t, x in zip(times, NOISE, strict=False)]
    text = "at,x,label\n" + "".join("{at},{x},{label}\n".format(**row) for row in rows)
    assert advice(text if table else rows, "--time-field", "at", "--features-field", ".") == []


@pytest.mark.parametrize("positive", [{0}, {0, 1}, {7, 8}, {0, 39}])
def test_a_count_with_sharp_steps_is_not_codes(advice, positive):
    days = np.random.default_rng(1).integers(40, size=2000).tolist()
    labels = [int(day in positive) for day in days]
    said = advice(messages([{"age days": day} for day in days], labels), "--flag-rate", "5%")
    assert said == []


@pytest.mark.parametrize(("share", "rare"), [(0.06, 1), (0.2, 1), (0.1, 0)])
def test_a_class_that_is_hardly_ever_predicted(advice, share, rare):
    labels = np.where(np.random.default_rng(1).random(2500) < share, rare, 1 - rare).tolist()
    (said,) = advice(messages(ROWS, labels))
    assert f"of those {labels.count(rare)}, " in said
    assert "--class-weight balanced " in said
    assert advice(messages(ROWS, labels), "--class-weight", "balanced") == []
    live = replayed(messages(ROWS, labels)).pipeline.model
    assert [each.topic for each in live.health().advice] == ["rare_class"]


def test_a_file_is_not_blamed_for_a_class_that_the_model_comes_to_find(advice):
    labels = (np.random.default_rng(1).random(6000) < 0.1).astype(int).tolist()
    rows = [{"x": x + 9 * labels[i] * (i > 3000)} for i, x in enumerate(NOISE.tolist())]
    assert advice(messages(rows, labels)) == []


def with_refunds(filled, empty, label=1, coverage=1.0, strays=0.0):
    chances = np.random.default_rng(2).random(600)
    has = chances < np.where(np.equal(MIXED[:600], label), coverage, strays)
    rows = [row | {"refund": filled if has[i] else empty} for i, row in enumerate(ROWS[:600])]
    return messages(rows, MIXED)


@pytest.mark.parametrize(
    ("filled", "empty", "label", "coverage"),
    [
        (30, None, 1, 1),
        (0, None, 1, 0.4),
        ("stolen", "", 1, 0.7),
        (["a"], [], 1, 1),
        (30, 0, 1, 1),
        (True, False, 1, 1),
        ("stolen", "N/A", 1, 1),
        ("sent", None, 0, 1),
    ],
)
def test_a_field_that_is_filled_for_one_class(advice, filled, empty, label, coverage):
    stream = with_refunds(filled, empty, label, coverage)
    (said,) = advice(stream)
    assert f"'refund' is filled only when the label is '{1 if label else -1}'" in said
    assert "may leak the label" in said
    assert advice(stream, "--categorical", "refund")[0].endswith(said.partition(" warning ")[2])
    assert advice(stream, "--ignore", "refund") == []


def test_a_telling_field_is_no_leak(advice):
    assert advice(with_refunds(30, None, coverage=0.9, strays=0.1)) == []
    assert advice(with_refunds(30, None, coverage=0.1)) == []
    assert advice(with_refunds(30, 0, coverage=0.5)) == []
    assert advice(with_refunds("stolen", "N/A", coverage=0.5)) == []
    optional = [row | {"note": 1} if i % 4 == 1 else row for i, row in enumerate(ROWS)]
    assert advice(messages(optional, RARE), "--flag-rate", "1%") == []


def test_values_that_come_back_are_entities_and_not_ids(advice):
    cards = np.random.default_rng(1).integers(5000, size=4000).tolist()
    stream = messages([{"card": f"c{card}", "txn": f"t{i}"} for i, card in enumerate(cards)], MIXED)
    card, txn = advice(stream)
    assert "pass --entity card " in card and "--ignore" not in card
    assert "pass --ignore txn " in txn


def pasted(message, flag):
    """The word that a shell reads after `flag`, if one pastes the rest of the message's line."""
    rest = message.partition(f"{flag} ")[2]
    word = re.match(r"""(?:'[^']*'|"[^"]*"|[^\s'"])+""", rest)[0]
    return subprocess.check_output(["bash", "-c", f"printf %s {word}"], encoding="utf-8")


ODD_NAMES = ["age days", "it's", '$HOME "a"; *', "-x", "a\\b,c", "größe\u00a0€", "a\tb's"]
SUSPECTS = {
    "--numeric": lambda i: f"{i % 200}.5",
    "--text": lambda i: f"I saw {i} ships",
    "--ignore": lambda i: 30 if MIXED[i] else None,
    "--entity": lambda i: f"c{i % 550}",
}


@pytest.mark.parametrize("name", ODD_NAMES)
@pytest.mark.parametrize("flag", SUSPECTS)
def test_suggested_options_can_be_pasted(advice, flag, name):
    stream = messages([row | {name: SUSPECTS[flag](i)} for i, row in enumerate(ROWS[:600])], MIXED)
    (said,) = advice(stream)
    assert {pasted(said, each) for each in re.findall(r"(?:pass|or) (--[a-z]+)", said)} == {name}
    assert not any("feature" in line for line in advice(stream, flag, pasted(said, flag)))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_options_in_other_messages_can_be_pasted(tmp_path, name):
    def said(labels, *options):
        stream = messages([{name: 1, "x": x} for x in NOISE[:40]], labels * 20)
        file = streams.write_jsonl(tmp_path / "in.jsonl", stream)
        return CliRunner().invoke(main, ["replay", str(file), *map(str, options)]).stderr

    assert pasted(said([0, 1], "--weight-field", f"features.{name}"), "--numeric") == name
    said([0, 1], "--text", name, "--save", tmp_path / "model")
    changed = said([0, 1], "--text", "x", "--warm-start", tmp_path / "model")
    assert pasted(changed.replace(", but", " but"), "--text") == name
    classes = "A,B" if "," in name else ",".join(sorted([name, "ok"]))
    assert pasted(said([name, "ok"]), "as in --classes") == classes
    assert pasted(said([name, "ok", 1]), "as in --classes") == "A,B"
