"""`--label-input` with settings of its own, and the messages that lead to a working command."""

import json
import re
import shlex
from importlib import import_module

import pytest

from stream_svm.cli.labels import file_input
from stream_svm.errors import Reason
from stream_svm.model import Model
from stream_svm.options import Fields, ModelOptions
from tests.cli.test_time_and_labels import command, write_csv
from tests.support import payments, streams
from tests.support.offline import events_of

FLAT = ["--features-field", ".", "--id-field", "txn", "--time-field", "at", "--label-wait", "1h"]
RUN = ["--input", "p", "--bootstrap-servers", "127.0.0.1:1"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def label_events(messages, options=None, **fields):
    model = Model(options or ModelOptions())
    return events_of(model, messages, fields=Fields(features="", **fields))


@pytest.mark.parametrize("write", [streams.write_jsonl, write_csv])
def test_each_file_is_read_by_its_own_settings(tmp_path, write):
    made = [{"txn": n, "at": 1000 + n, "x": n} for n in range(10)]
    files = {
        "p": [*made, {"txn": 10, "at": 1100, "x": 1}],
        "charge,backs=1": [{"of": n, "reported": 1020} for n in (0, 1, 2)],
        "cleared": [{"txn": n, "when": 1021} for n in (3, 4)],
        "reviews": [{"txn": n, "when": 1022, "verdict": n % 2} for n in (5, 6)],
        "blocked": [{"txn": 7, "when": 1023, "label": "blocked"}],
    }
    for name, rows in files.items():
        write(tmp_path / name, rows)
    inputs = [
        "charge,backs=1,id-field=of,time-field=reported",
        "cleared,value=0",
        "reviews,label-field=verdict",
        "blocked,weight=0",
    ]
    flags = [f"--label-input={each}" for each in inputs]
    flags += ["--label-time-field", "when", "--label-value", "1", "--json"]
    found = json.loads(command("replay", "p", *FLAT, *flags).stdout)
    assert (found["examples"], found["rejected"], found["unmatched_labels"]) == (7, 0, 0)
    assert found["true_positives"] + found["false_negatives"] == 4


def test_the_daemon_reads_them_from_flags_the_environment_and_a_file(tmp_path, monkeypatch):
    inputs = ["a,id-field=of.txn,value=1", "b,label-field=verdict,weight=2", "c,weight=0"]
    configs, run = [], import_module("stream_svm.cli.run")
    monkeypatch.setattr(run, "_serve", lambda given: configs.append(run._config(given)))
    (tmp_path / "c.toml").write_text(f"label-input = {json.dumps(inputs)}")
    common = ["run", *RUN, "--label-wait", "1h"]
    command(*common, *(f"--label-input={each}" for each in inputs))
    command(*common, "--config", "c.toml")
    monkeypatch.setenv("STREAM_SVM_LABEL_INPUT", " ".join(inputs))
    command(*common)

    message = b'{"id": 1, "of": {"txn": 2}, "verdict": 0}'
    assert [config.inputs for config in configs] == [("p", "a", "b", "c")] * 3
    for config in configs:
        read = [config.decoder_for(topic).decode([message]) for topic in "abc"]
        found = [(*each.ids, *each.labels, *each.weights) for each in read]
        assert found == [(2, "1", None), (1, 0, 2), (1, None, 0)]


@pytest.mark.parametrize("verb", [["replay", "p"], ["run", *RUN]])
@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (["c,colour=red"], "unknown key 'colour'"),
        (["c,value=1,value=0"], "'value' is given twice"),
        (["c,id-field="], "'id-field' has no value"),
        (["c,value"], "'value' is not KEY=VALUE"),
        (["c,"], "'' is not KEY=VALUE"),
        ([",value=1"], "Invalid value for '--label-input'"),
        (["c,value=fraud"], "--label-input c: label 'fraud'"),
        (["c,weight=0,value=fraud"], "--label-input c: label 'fraud'"),
        *(([f"c,weight={w}"], f"the weight '{w}'") for w in ("-1", "nan", "inf", "1e99", "x")),
        (["c,value=1", "c,value=0"], "names 'c' twice"),
    ],
)
def test_a_malformed_setting_is_refused_by_name(tmp_path, verb, inputs, words):
    (tmp_path / "c").touch()
    flags = [*FLAT, "--label-time-field", "at", *(f"--label-input={each}" for each in inputs)]
    assert words in command(*verb, *flags, status=2).stderr


def test_a_path_is_the_longest_start_that_names_a_file(tmp_path):
    for name in ("a", "a,value=1"):
        (tmp_path / name).touch()
    assert file_input("a,value=1,weight=2") == ("a,value=1", {"weight": "2"})
    assert file_input("a,value=0") == ("a", {"value": "0"})
    assert file_input("not,there,value=0") == ("not,there", {"value": "0"})


def test_a_label_of_another_class_than_the_fixed_one_is_refused_naming_both():
    labels = [None, 1, True, "1", 1.0, "TRUE", 0, False, "fraud"]
    events = label_events([{"id": 1, "label": label} for label in labels], label_value="1")
    assert events.usable.tolist() == [True] * 6 + [False] * 3
    assert {fault.reason for fault in events.faults[6:]} == {Reason.LABEL_CONFLICT}
    assert re.search("'0'.*'1'", events.faults[6].detail)

    messages = [{"id": 1, "label": label} for label in ("Spam", "ham")]
    events = label_events(messages, ModelOptions(multiclass=True), label_value="spam")
    assert events.usable.tolist() == [True, False]


def test_a_label_in_a_table_conflicts_too(tmp_path):
    write_csv(tmp_path / "p", [{"txn": n, "at": n, "x": n} for n in range(2)])
    write_csv(tmp_path / "c", [{"txn": n, "at": 5, "label": n} for n in range(2)])
    result = command("replay", "p", *FLAT, "--label-input", "c,value=1,time-field=at")
    assert "c, line 2: label_conflict" in result.stderr


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (Fields(), {"weight": 0}),
        (Fields(), {"weight": 0, "label": "unknown"}),
        (Fields(features=""), {"weight": 0.0}),
        (Fields(features="", label_value="1", label_weight=3), {"weight": 0, "label": 0}),
        (Fields(features="", label_weight=0), {}),
        (Fields(features="", label_weight=0), {"weight": "2 kg", "label": []}),
    ],
)
def test_a_label_of_weight_0_is_usable_and_has_no_value(fields, message):
    events = events_of(Model(ModelOptions()), [{"id": 1} | message], fields=fields)
    found = events.usable, events.has_features, events.labels, events.weights
    assert [column.tolist() for column in found] == [[True], [False], [None], [0]]


def test_a_topics_weight_multiplies_a_messages_own():
    messages = [{"id": 1}, {"id": 1, "weight": 4}, {"id": 1, "weight": -1}, {"weight": 0}]
    events = label_events(messages, label_value="1", label_weight=0.5)
    assert events.weights[:2].tolist() == [0.5, 2]
    assert [fault.reason for fault in events.faults[2:]] == [Reason.BAD_WEIGHT, Reason.BAD_ID]


ANSWERS = {
    "--features-field": ".",
    "--label-input": "c",
    "--label-wait": "1h",
    "--time-field": "at",
    "--label-time-field": "reported",
    "--label-value": "1",
    "--label-id-field": "original.txn",
    "--id-field": "txn",
    "--on-timeout": "0",
}
"""What the owner of the payments would give each option, once told of it."""


@pytest.mark.parametrize("table", [False, True])
def test_each_message_names_the_option_to_set_next(tmp_path, table):
    made, chargebacks = payments.payments(900)
    flat = [{"original.txn": c["original"]["txn"], "reported": c["reported"]} for c in chargebacks]
    write = write_csv if table else streams.write_jsonl
    write(tmp_path / "p", made)
    write(tmp_path / "c", flat if table else chargebacks)
    flags = []
    while "--on-timeout" not in flags:
        said = command("replay", "p", *flags, "--save", "m", status=(1, 2)).stderr.splitlines()[-1]
        assert not (tmp_path / "m").exists()
        named = [flag for flag in re.findall("--[a-z-]+", said) if flag in ANSWERS.keys() - flags]
        assert named, f"{shlex.join(flags)}: {said}"
        flags += [named[0], ANSWERS[named[0]]]
    found = json.loads(command("replay", "p", *flags, "--json").stdout)
    assert found["true_positives"] + found["false_negatives"] > 10
    assert found["true_negatives"] + found["false_positives"] > 400


def test_examples_without_ids_fail_although_a_label_is_assumed_for_each(tmp_path):
    for name, rows in zip("pc", payments.payments(900), strict=True):
        streams.write_jsonl(tmp_path / name, rows)
    flags = [flag for flag in payments.FLAGS if flag not in ("--id-field", "txn")]
    assert "Set --id-field" in command("replay", "p", "--label-input", "c", *flags, status=1).stderr


@pytest.mark.parametrize("mistake", [("--id-field", "card"), ("--label-wait", "1s")])
def test_a_new_model_that_no_label_reached_is_a_failure(tmp_path, mistake):
    for name, rows in zip("pc", payments.payments(900), strict=True):
        streams.write_jsonl(tmp_path / name, rows)
    flags = ["--label-input", "c", *payments.FLAGS, *mistake, "--save", "m"]
    assert mistake[0] in command("replay", "p", *flags, status=1).stderr.splitlines()[-1]
    assert not (tmp_path / "m").exists()


def test_a_run_that_was_asked_only_to_score_need_not_learn(tmp_path):
    streams.write_jsonl(tmp_path / "known", streams.examples(20))
    streams.write_jsonl(tmp_path / "new", map(streams.unlabelled, streams.examples(20)))
    command("replay", "known", "--save", "m")
    assert "Nothing was learned" in command("replay", "new", status=1).stderr
    command("replay", "new", "--label-field", "")
    command("replay", "new", "--warm-start", "m")
