"""Files with times, files of labels, and the options that go with them."""

import csv
import json
from datetime import datetime

import pytest
from click.testing import CliRunner

from stream_svm.cli import main
from stream_svm.log.memory import MemoryLog
from stream_svm.options import LabelWait
from tests.support import payments, streams
from tests.support.kafka import read_topic
from tests.support.threaded import Threaded
from tests.support.topics import published


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code in (status if type(status) is tuple else [status]), (
        result.output or result.exception
    )
    return result


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.fixture
def timed(tmp_path):
    """Every other label is within a minute of its example. Some have no time of their own."""
    rows = []
    for n, example in enumerate(streams.examples(200)):
        time = 1_700_000_000 + 10 * n
        rows.append((time, streams.unlabelled(example) | {"at": time}))
        late = time + (35 if n % 2 else 95)
        rows.append((late, streams.label_of(example) | ({"at": late} if n % 3 else {})))
    return streams.write_jsonl(
        tmp_path / "in.jsonl", [row for _, row in sorted(rows, key=lambda r: r[0])]
    )


def test_rows_of_a_file_expire_by_their_times(timed):
    def summary(*options):
        return json.loads(command("replay", timed, "--label-wait", "1m", "--json", *options).stdout)

    assert summary()["examples"] == 200
    found = summary("--time-field", "at")
    assert found["examples"] + found["expired"] + found["pending"] == 200
    assert found["examples"] == pytest.approx(100, abs=1)


def test_a_produced_file_is_learned_as_it_is_replayed(timed, tmp_path, monkeypatch):
    log, options = MemoryLog(), ["--time-field", "at"]
    monkeypatch.setattr("stream_svm.cli.options.connect", lambda given: log)
    command("produce", timed, "--topic", "events", *options)
    assert log.topic_config("events")["retention.ms"] == "-1"
    assert [r.timestamp for r in read_topic(log, "events")[:2]] == [
        1_700_000_000_000,
        1_700_000_010_000,
    ]

    options += ["--ignore", "at", "--label-wait", "1m"]
    command("replay", timed, *options, "--predictions", tmp_path / "out")
    daemon = Threaded(log, "m", ["events"], label_wait=LabelWait(wait_ms=60_000))
    daemon.wait_for("predictions_total", 200).stop()
    expected = [p["score"] for p in streams.read_jsonl(tmp_path / "out")]
    assert [p["score"] for p in published(log, "m")] == expected


def test_an_example_with_an_unreadable_time_is_rejected_by_line(tmp_path):
    rows = [
        example | {"at": at} for example, at in zip(streams.examples(2), [5, "soon"], strict=True)
    ]
    result = command(
        "replay", streams.write_jsonl(tmp_path / "in.jsonl", rows), "--time-field", "at"
    )
    assert "line 2: bad_time" in result.stderr


def test_tables_of_payments_and_chargebacks_score_as_json_does(tmp_path):
    made, chargebacks = payments.payments(1500)

    def scores(examples, labels):
        out = tmp_path / "out"
        command("replay", examples, "--label-input", labels, *payments.FLAGS, "--predictions", out)
        return [prediction["score"] for prediction in streams.read_jsonl(out)]

    as_json = [
        streams.write_jsonl(tmp_path / n, r)
        for n, r in [("p.jsonl", made), ("c.jsonl", chargebacks)]
    ]
    local = [
        p | {"at": datetime.fromisoformat(p["at"]).strftime("%d.%m.%Y %H:%M:%S")} for p in made
    ]
    flat = [{"original.txn": c["original"]["txn"], "reported": c["reported"]} for c in chargebacks]
    expected = scores(*as_json)
    assert (
        scores(write_csv(tmp_path / "p.csv", local), write_csv(tmp_path / "c.csv", flat))
        == expected
    )
    assert len(set(expected)) > 1000


def test_a_rejected_label_is_named_with_its_file(tmp_path):
    made, chargebacks = payments.payments(500)
    labels = streams.write_jsonl(tmp_path / "c.jsonl", [chargebacks[0], b"{"])
    examples = streams.write_jsonl(tmp_path / "p.jsonl", made)
    result = command("replay", examples, "--label-input", labels, *payments.FLAGS)
    assert "c.jsonl, line 2: malformed" in result.stderr


WAIT, LABELS = "--label-wait 1h --time-field at", "--label-input c --label-time-field at"


@pytest.mark.parametrize("verb", ["replay p", "run --input p --bootstrap-servers 127.0.0.1:1"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--time-field at --on-timeout 0", "--on-timeout needs --label-wait"),
        (f"--time-field at {LABELS}", "--label-input needs --label-wait"),
        (f"{WAIT} --label-value 1", "--label-value needs --label-input"),
        (f"{WAIT} --label-id-field x", "--label-id-field needs --label-input"),
        (f"{WAIT} --label-time-field x", "--label-time-field needs --label-input"),
        (f"{WAIT} --on-timeout ham", "--on-timeout: label 'ham'"),
        (f"{WAIT} {LABELS} --label-value 2", "--label-value: label '2'"),
        (f"{WAIT} {LABELS} --label-value 0 --on-timeout false", "name the same class"),
        (f"{WAIT} --label-input p --label-time-field at", "--label-input"),
        ("--max-entities 5", "--max-entities needs --entity"),
        ("--keep .", "--keep"),
        ("--time-field at --publish-from 2025", "--publish-from"),
        ("--timezone Mars/Olympus", "--timezone"),
    ],
)
def test_options_that_make_no_sense_together_are_refused(verb, options, words):
    assert words in command(*verb.split(), *options.split(), status=2).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--label-wait 1h --on-timeout 0", "--on-timeout needs --time-field"),
        (f"{WAIT} --label-input c", "--label-input needs --label-time-field"),
        (f"{WAIT} --shuffle 1", "--shuffle"),
        (f"{WAIT} --on-timeout 0 --epochs 2", "--epochs"),
        ("--entity card --epochs 2", "--entity"),
    ],
)
def test_replay_refuses_what_would_break_the_order_of_time(options, words):
    assert words in command("replay", "p", *options.split(), status=2).stderr


def test_a_back_fill_is_learned_and_not_published(timed, tmp_path):
    def run(*options):
        common = ["--time-field", "at", "--label-wait", "1h", "--predictions", tmp_path / "out"]
        summary = json.loads(command("replay", timed, *common, "--json", *options).stdout)
        return summary["examples"], summary["predictions"], streams.read_jsonl(tmp_path / "out")

    everything = run()[2]
    found = run("--publish-from", "2023-11-14 22:38:20")  # 1,500 s after the first.
    assert found == (200, 50, everything[150:])
    assert (
        "--publish-from"
        in command("replay", timed, "--time-field", "at", "--publish-from", "May", status=2).stderr
    )


def test_no_learn_measures_a_saved_model_and_accept_changes_lets_it_change(tmp_path):
    file, model = streams.write_jsonl(tmp_path / "in.jsonl", streams.examples(300)), tmp_path / "m"
    command("replay", file, "--save", model)
    again = ["replay", file, "--warm-start", model, "--no-learn", "--predictions", tmp_path / "out"]
    summary = json.loads(command(*again, "--json").stdout)
    assert summary["examples"] == 300 and summary["zero_one_loss"] < 0.1
    assert {prediction["step"] for prediction in streams.read_jsonl(tmp_path / "out")} == {300}

    assert "--accept-changes" in command(*again, "--ignore", "x", status=1).stderr
    without_x = json.loads(command(*again, "--ignore", "x", "--accept-changes", "--json").stdout)
    assert without_x["zero_one_loss"] > summary["zero_one_loss"]
    assert "--warm-start" in command("replay", file, "--no-learn", status=2).stderr


def test_a_warm_start_reads_times_in_its_own_zone(tmp_path):
    rows = [{"at": f"2024-03-04 {n % 24:02}:00", "x": 1, "label": n % 24 < 12} for n in range(500)]
    file, model = streams.write_jsonl(tmp_path / "in.jsonl", rows), tmp_path / "m"
    common = ["replay", file, "--features-field", ".", "--time-field", "at"]
    command(*common, "--timezone", "Asia/Tokyo", "--save", model)
    again = command(*common, "--warm-start", model, "--no-learn", "--json")
    assert json.loads(again.stdout)["zero_one_loss"] == 0
