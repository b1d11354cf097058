import gzip
import json
import os
import pty
import subprocess
import sys
import termios

import pytest
from click.testing import CliRunner
from sklearn import metrics

from stream_svm.cli import main
from tests.support import streams
from tests.support.daemon import cli
from tests.support.offline import replayed

STREAM = list(streams.examples(300))


@pytest.fixture
def file(tmp_path):
    return streams.write_jsonl(tmp_path / "in.jsonl", STREAM)


def replay(*arguments, status=0, **keywords):
    result = CliRunner().invoke(main, ["replay", *map(str, arguments)], **keywords)
    assert result.exit_code == status, result.output or result.exception
    assert result.exception is None or isinstance(result.exception, SystemExit)
    return result


def summary(*arguments, **keywords):
    return json.loads(replay(*arguments, "--json", **keywords).stdout)


def test_the_summary_agrees_with_the_predictions(file, tmp_path):
    found = summary(file, "--predictions", tmp_path / "out.jsonl")
    predictions = streams.read_jsonl(tmp_path / "out.jsonl")
    assert predictions == replayed(STREAM).predictions
    assert list(predictions[0]) == ["id", "prediction", "score", "probability", "step"]
    hinge, errors = streams.losses(predictions, {e["id"]: e["label"] for e in STREAM})
    assert (found["examples"], found["predictions"], found["rejected"]) == (300, 300, 0)
    assert found["hinge_loss"] == pytest.approx(hinge / 300, abs=1e-12)
    assert found["zero_one_loss"] == errors / 300 < found["majority_error"]
    assert found["true_positives"] + found["false_negatives"] == sum(e["label"] for e in STREAM)


def test_the_summary_measures_the_ranking_and_the_flags(file, tmp_path):
    out, model = tmp_path / "out.jsonl", tmp_path / "model.json"
    found = summary(file, "--flag-rate", "20%", "--predictions", out, "--save", model)
    said, labels = streams.read_jsonl(out), [example["label"] for example in STREAM]
    scores, chances, flags = ([p[key] for p in said] for key in ("score", "probability", "flagged"))
    expected = {
        "auc": metrics.roc_auc_score(labels, scores),
        "average_precision": metrics.average_precision_score(labels, scores),
        "log_loss": metrics.log_loss(labels, chances),
        "flagged": sum(flags),
        "flagged_precision": metrics.precision_score(labels, flags),
        "flagged_recall": metrics.recall_score(labels, flags),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    shown = cli("model", "show", model).stdout.split()
    assert float(shown[shown.index("auc") + 1]) == pytest.approx(found["auc"], abs=1e-5)


def test_a_figure_with_nothing_to_measure_is_null(tmp_path):
    file = streams.write_jsonl(tmp_path / "in.jsonl", map(streams.unlabelled, STREAM))
    found = summary(file, "--threshold", 0.9, "--label-field", "")
    empty = ["auc", "average_precision", "log_loss", "flagged_precision", "flagged_recall"]
    assert [name for name, value in found.items() if value is None] == empty
    assert replay(file, "--label-field", "").stdout.count("n/a") == 3


def test_rejected_rows_are_told_once_by_line_and_cause(tmp_path):
    rows = [STREAM[0], b"", b"{", STREAM[1] | {"label": "\x1b[2J"}, STREAM[2]]
    result = replay(streams.write_jsonl(tmp_path / "in.jsonl", rows), "--epochs", 2, "--json")
    assert [line.split(": ")[:2] for line in result.stderr.splitlines()] == [
        ["line 3", "malformed"],
        ["line 4", "label_not_in_classes"],
    ]
    assert "\x1b" not in result.stderr
    found = json.loads(result.stdout)
    assert (found["examples"], found["rejected"]) == (4, 2)


@pytest.mark.parametrize("content", [b"", b'{"features": 1}\n'])
def test_it_fails_only_if_no_row_was_usable(content, tmp_path):
    (tmp_path / "in.jsonl").write_bytes(content)
    replay(tmp_path / "in.jsonl", "--save", tmp_path / "model.json", status=1)
    assert not (tmp_path / "model.json").exists()


def test_a_mistyped_label_field_is_pointed_out(file):
    assert "has a label in 'lable'" in replay(file, "--label-field", "lable", status=1).stderr
    assert replay(file).stderr == ""


def test_a_table_declared_to_have_no_labels_gets_no_such_hint(tmp_path):
    (table := tmp_path / "in.csv").write_text("a,b\n1,2\n")
    assert replay(table, "--label-field", "").stderr == ""


def test_standard_input_and_gzip_give_the_same_result(file, tmp_path):
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(file.read_bytes()))
    options = ["--C", 2, "--epochs", 2]
    expected = summary(file, *options)
    assert (
        json.loads(cli("replay", "-", *options, "--json", stdin=file.read_text()).stdout)
        == expected
    )
    assert summary(tmp_path / "in.jsonl.gz", *options) == expected


def test_c_counts_only_the_usable_labelled_rows(tmp_path):
    rows = [*STREAM[:100], *map(streams.unlabelled, STREAM[100:]), b"{", STREAM[0] | {"label": 2}]
    file = streams.write_jsonl(tmp_path / "in.jsonl", rows)
    assert summary(file, "--C", 0.5) == summary(file, "--lambda", 0.02)


def test_the_seed_decides_the_shuffle(file):
    first, again, other = (summary(file, "--epochs", 3, "--shuffle", seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first["examples"] == 900


def test_a_saved_model_goes_on_as_if_it_had_never_stopped(tmp_path):
    model, out = tmp_path / "model.json", tmp_path / "out.jsonl"
    replay(streams.write_jsonl(tmp_path / "a.jsonl", STREAM[:200]), "--text=note", "--save", model)
    rest = streams.write_jsonl(tmp_path / "b.jsonl", STREAM[200:])
    assert summary(rest, "--warm-start", model, "--predictions", out)["examples"] == 100
    resumed = streams.read_jsonl(out)
    replay(streams.write_jsonl(tmp_path / "all.jsonl", STREAM), "--text=note", "--predictions", out)
    assert resumed == streams.read_jsonl(out)[200:]
    assert "--lambda" in replay(rest, "--warm-start", model, "--lambda", 1, status=1).stderr


def test_late_labels_are_joined(tmp_path):
    rows = list(streams.delayed(STREAM, 20))[:-5]
    found = summary(streams.write_jsonl(tmp_path / "in.jsonl", rows), "--label-wait", "1h")
    assert (found["predictions"], found["examples"], found["pending"]) == (300, 295, 5)


def test_it_never_writes_over_its_input(file):
    before = file.read_bytes()
    replay(file, "--predictions", file, status=2)
    replay(file, "--save", file, status=2)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["--lambda", "0"],
        ["--lambda", "nan"],
        ["--lambda", "1", "--C", "1"],
        ["--label-wait", "24"],
        ["--classes", "spam"],
        ["--class-weight", "heavy"],
        ["--epochs", "0"],
    ],
    ids=" ".join,
)
def test_wrong_usage_names_the_option(arguments, file):
    assert arguments[0] in replay(file, *arguments, status=2).stderr


def test_a_terminal_gets_a_progress_bar(file):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "stream_svm", "replay", file]
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run(command, stderr=theirs, check=True)
    os.set_blocking(ours, False)
    assert b" rows/s" in os.read(ours, 10_000)


def test_numbers_sent_as_strings_are_named_in_a_short_file_too(tmp_path):
    rows = [{"features": {"amount": f"{n}.5"}, "label": n % 2} for n in range(12)]
    assert "--numeric amount" in replay(streams.write_jsonl(tmp_path / "in.jsonl", rows)).stderr


def test_a_file_with_only_a_header_is_said_to_hold_nothing(tmp_path):
    (file := tmp_path / "in.csv").write_text("x,label\n")
    result = CliRunner().invoke(main, ["replay", str(file)])
    assert result.exit_code == 1
    assert "It holds no examples." in result.stderr
