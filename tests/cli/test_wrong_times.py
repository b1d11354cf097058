"""Wrong times in `replay`: they harm only their own records, and are reported."""

import itertools
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from stream_svm.demo import payments as demo
from tests.cli.test_time_and_labels import command
from tests.support import payments, streams

YEAR, SIX_DAYS = timedelta(days=365), timedelta(days=6)
MADE, CHARGEBACKS = payments.payments(5000)


def shifted(rows, field, positions, by):
    return [
        row | {field: (datetime.fromisoformat(row[field]) + by).isoformat()}
        if n in positions
        else row
        for n, row in enumerate(rows)
    ]


def replayed(folder, made=MADE, chargebacks=CHARGEBACKS, flags=payments.FLAGS):
    """The summary, with the frauds that were learned, and what was logged."""
    examples = streams.write_jsonl(folder / "payments", made)
    labels = streams.write_jsonl(folder / "chargebacks", chargebacks)
    result = command("replay", examples, "--label-input", labels, *flags, "--json")
    found = json.loads(result.stdout)
    return found | {"frauds": found["true_positives"] + found["false_negatives"]}, result.stderr


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    found, logged = replayed(tmp_path_factory.mktemp("clean"))
    assert found["frauds"] > 100
    assert (found["wrong_times"], "Wrong times" in logged) == (0, False)
    return found


@pytest.mark.parametrize("by", [SIX_DAYS, YEAR, 50 * YEAR, -SIX_DAYS, -YEAR], ids=str)
@pytest.mark.parametrize("length", [3, 1000])
def test_wrong_times_on_payments_change_no_label(tmp_path, clean, by, length):
    found, logged = replayed(tmp_path, shifted(MADE, "at", range(2000, 2000 + length), by))
    assert (found["frauds"], found["wrong_times"]) == (clean["frauds"], length)
    assert (found["examples"], found["unmatched_labels"]) == (clean["examples"], 0)
    assert found["average_precision"] > 0.9 * clean["average_precision"]
    assert logged.count("payments, from line 2001") == logged.count("Wrong times") == 1


@pytest.mark.parametrize("by", [SIX_DAYS, YEAR, 50 * YEAR, -SIX_DAYS, -YEAR], ids=str)
@pytest.mark.parametrize("length", [1, 5, 80])
def test_labels_with_wrong_times_join_and_hold_up_no_others(tmp_path, clean, by, length):
    chargebacks = shifted(CHARGEBACKS, "reported", range(30, 30 + length), by)
    found, logged = replayed(tmp_path, chargebacks=chargebacks)
    assert (found["frauds"], found["wrong_times"]) == (clean["frauds"], length)
    assert "chargebacks, from line 31" in logged


def test_the_only_label_joins_although_it_is_dated_a_year_ahead(tmp_path):
    label = {"original": {"txn": 5}, "reported": (payments.START + YEAR).isoformat()}
    flags = payments.FLAGS[: payments.FLAGS.index("--on-timeout")]
    found, _ = replayed(tmp_path, MADE[:10], [label], flags)
    assert (found["frauds"], found["wrong_times"], found["pending"]) == (1, 1, 9)


def test_future_times_at_the_end_of_a_file_end_no_wait(tmp_path):
    """The run is believed to start at the time of the payment before it, ten seconds early."""
    run = range(4950, 5000)
    expected, _ = replayed(tmp_path, shifted(MADE, "at", run, timedelta(seconds=-10)))
    found, _ = replayed(tmp_path, shifted(MADE, "at", run, 50 * YEAR))
    assert (found["pending"], found["wrong_times"]) == (expected["pending"], 50)


@pytest.mark.parametrize("start", [timedelta(hours=-5), YEAR], ids=["now", "next year"])
def test_a_file_that_is_dated_in_the_future_is_learned_as_any_other(tmp_path, clean, start):
    by = datetime.now(UTC) + start - payments.START
    made = shifted(MADE, "at", range(5000), by)
    found, _ = replayed(tmp_path, made, shifted(CHARGEBACKS, "reported", range(5000), by))
    names = ["frauds", "examples", "wrong_times"]
    assert [found[name] for name in names] == [clean[name] for name in names]


def test_wrong_times_fade_no_history_without_a_label_wait(tmp_path):
    def scores(rows):
        file = streams.write_jsonl(tmp_path / "in", rows)
        flags = [*payments.FLAGS[:6], "--entity", "card", "--ignore", "at"]
        command("replay", file, *flags, "--predictions", tmp_path / "out")
        return [prediction["score"] for prediction in streams.read_jsonl(tmp_path / "out")]

    rows = [row | {"label": row["amount"] > 300} for row in MADE[:3000]]
    rows[1500]["at"] = rows[1499]["at"]  # So that the run's believed times are the true ones.
    expected = scores(rows)
    assert scores(shifted(rows, "at", range(1500, 2000), YEAR)) == expected
    assert scores(shifted(rows, "at", range(1500, 2000), -YEAR)) == expected


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """What `python -m stream_svm.demo.payments` writes, the options, and its summary."""
    lines = demo.encoded(itertools.islice(demo.records(), 60_000))
    made, chargebacks = (list(map(json.loads, lines[name])) for name in ("payments", "chargebacks"))
    flags = [{"1h": "14d"}.get(flag, flag) for flag in payments.FLAGS]
    found, _ = replayed(tmp_path_factory.mktemp("sample"), made, chargebacks, flags)
    assert (found["frauds"] > 200, found["wrong_times"]) == (True, 0)
    return made, chargebacks, flags, found


@pytest.mark.parametrize(
    ("file", "first", "length", "by"),
    [
        ("chargebacks", 201, 5, YEAR),
        ("payments", 30_001, 5, YEAR),
        ("payments", 30_001, 3, SIX_DAYS),
    ],
    ids=str,
)
def test_wrong_times_in_the_demos_sample_lose_no_fraud(tmp_path, sample, file, first, length, by):
    made, chargebacks, flags, expected = sample
    run = range(first - 1, first - 1 + length)
    if file == "payments":
        made = shifted(made, "at", run, by)
    else:
        chargebacks = shifted(chargebacks, "reported", run, by)
    found, logged = replayed(tmp_path, made, chargebacks, flags)
    assert (found["frauds"], found["wrong_times"]) == (expected["frauds"], length)
    assert (found["examples"], found["unmatched_labels"]) == (expected["examples"], 0)
    assert found["average_precision"] > 0.9 * expected["average_precision"]
    assert f"{file}, from line {first}" in logged


def half_fraud():
    """Payments ten seconds apart, with delays of up to the wait. Later ones then end each wait."""

    def at(seconds):
        return (payments.START + timedelta(seconds=seconds)).isoformat()

    chance, seconds = random.Random(0), [*range(0, 50_000, 10), *range(50_000, 60_000, 500)]
    made = [{"txn": n, "at": at(second), "amount": n % 9} for n, second in enumerate(seconds)]
    due = sorted((10 * n + chance.randrange(5, 3500), n) for n in range(0, 5000, 2))
    return made, [{"original": {"txn": n}, "reported": at(second)} for second, n in due]


HOURS = timedelta(hours=5)
ERRORS = {
    "a year ahead": lambda time, _: time + YEAR,
    "a year behind": lambda time, _: time - YEAR,
    "hours ahead": lambda time, _: time + HOURS,
    "hours behind": lambda time, _: time - HOURS,
    "minutes ahead": lambda time, _: time + HOURS / 15,
    "stuck in 1970": lambda *_: datetime(1970, 1, 2, tzinfo=UTC),
    "at random": lambda time, chance: time + YEAR * chance.uniform(-1, 1),
}


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("run", [range(1000), range(300, 1300)], ids=["first", "later"])
@pytest.mark.parametrize("field", ["at", "reported"])
def test_a_thousand_wrong_times_lose_under_1_percent_of_other_frauds(tmp_path, field, run, error):
    """The wrong records are made honest, so that only the others' frauds are counted."""
    (made, labels), chance = half_fraud(), random.Random(1)
    labels = [label | {"label": 1} for label in labels]
    for row in (made if field == "at" else labels)[run.start : run.stop]:
        row[field] = ERRORS[error](datetime.fromisoformat(row[field]), chance).isoformat()
        if field == "reported":
            row["label"] = 0
    if field == "at":
        labels = [label for label in labels if label["original"]["txn"] not in run]
    flags = [*payments.FLAGS[:10], "--label-wait", "1h", "--on-timeout", "0"]
    found, _ = replayed(tmp_path, made, labels, flags)
    others = sum(label["label"] for label in labels)
    assert 0.99 * others < found["frauds"] <= others
