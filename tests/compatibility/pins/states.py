"""Daemons that release 6880308 ran and stopped, and how it went on from their stored states.

`write_states.py` made the folder `format-2-states`, which is never rewritten.
"""

import json
from typing import NamedTuple

from tests.compatibility.pins import internals, results
from tests.compatibility.pins import streams as s
from tests.compatibility.stored import load_log
from tests.support.topics import published, send

FOLDER = results.FOLDER.parent / "format-2-states"
NAME = "kept"
CLOSING = 30
OUTCOMES = ("joined", "repeated", "unmatched")


class Case(NamedTuple):
    options: str
    messages: list
    stored: int
    """How many of the messages the stored state has read."""
    shards: int = 1

    @property
    def inputs(self):
        return ["events", "chargebacks"] if "--label-input" in self.options else ["events"]

    def start(self, log, commit_interval="10ms"):
        common = f"--name {NAME} --input events --shards {self.shards} --commit-interval"
        return internals.daemon(log, f"{common} {commit_interval} {self.options}".split())


def _losing_a_field(messages):
    """From the 1,500th example on, `amount` is missing, and the field's health says so."""
    broken = [each | {"features": s.without(each["features"], "amount")} for each in messages]
    return messages[:1500] + broken[1500:]


def _with_early_labels(messages):
    """Every 20th example gets a label half an hour before it, so that some label always waits."""
    early = [
        {"id": each["id"], "label": 1, "at": each["at"] - 30 * s.MINUTE_MS - 1}
        for each in [each for each in messages if "features" in each][40::20]
    ]
    return sorted(messages + early, key=lambda message: message["at"])


def _flat(message):
    """A payment or a chargeback, as the README's fraud command reads them."""
    if "features" in message:
        return {"txn": message["id"], "at": message["at"], **message["features"]}
    return {"original": {"txn": message["id"]}, "reported": message["at"]}


WAIT = "--time-field at --label-wait 2h"
ENTITIES = "--entity card --entity terminal --flag-rate 5%"
FRAUD = (
    "--label-input chargebacks --features-field . --id-field txn --label-id-field original.txn "
    f"--label-time-field reported --label-value 1 {WAIT} --on-timeout 0 {ENTITIES} --keep card"
)
_PAYMENTS = s.examples(s.payment, 700)
_SHARDED = s.examples(s.table, 160, s.CLASSES[:3])

CASES = {
    "journal": Case("--text note", s.examples(s.long_text, 200), 100),
    "journal-lambda": Case("--text note --lambda 0.1", s.examples(s.varied_text, 300), 200),
    "journal-multiclass": Case(
        "--text note --multiclass", s.examples(s.long_text, 200, s.CLASSES), 100
    ),
    "tenants": Case("--per shop --flag-rate 5%", _losing_a_field(s.examples(s.table, 2800)), 2500),
    "waiting": Case(f"{WAIT} {ENTITIES}", s.late(_PAYMENTS), 900),
    "waiting-multiclass": Case(
        f"{WAIT} --multiclass", s.late(s.examples(s.table, 400, s.CLASSES)), 500
    ),
    # What two shards learn depends on when they commit, so these go on without labels.
    "shards": Case(
        "--per country --ignore shop --ignore amount --ignore rare --multiclass",
        _SHARDED[:100] + [s.without(each, "label") for each in _SHARDED[100:]],
        100,
        shards=2,
    ),
}
ON_TIMEOUT_CASES = {
    "fraud": Case(FRAUD, list(map(_flat, _with_early_labels(s.late(_PAYMENTS, unsaid=0)))), 550),
    "on-timeout": Case(f"{WAIT} --on-timeout 0", s.late(s.examples(s.table, 400)), 500),
}
ALL_CASES = CASES | ON_TIMEOUT_CASES


def stored_log(name):
    return load_log(FOLDER / f"{name}.msgpack.gz")


def produce(log, messages):
    """Returns how many of the messages are examples."""
    send(log, "events", [each for each in messages if "original" not in each])
    if chargebacks := [each for each in messages if "original" in each]:
        send(log, "chargebacks", chargebacks)
    return sum("features" in each or "txn" in each for each in messages)


def _model_command(log, *arguments):
    with internals.connected_to(log):
        return results.command("model", *arguments, "--name", NAME)


def figures(log):
    """What the commands report of a stored state."""
    return {
        "shards": list(map(results.of_model, internals.describe_shards(log, NAME))),
        "fields": json.loads(_model_command(log, "fields", "--json")),
        "history": json.loads(_model_command(log, "history", "--json")),
    }


def _run(case, log, messages):
    """Runs a daemon until it has read the messages, of which the last must be an example."""
    examples = produce(log, messages)
    daemon = case.start(log)
    try:
        daemon.wait_for("predictions_total", examples)
    finally:
        daemon.stop()
    return {outcome: daemon.metric("late_labels_total", outcome=outcome) for outcome in OUTCOMES}


def _further(case):
    """The messages that the stored state has not read, up to the last example."""
    messages = case.messages[case.stored :]
    while not ("features" in messages[-1] or "txn" in messages[-1]):
        messages.pop()
    return messages


def _predictions(log):
    return results.of_predictions(sorted(published(log, NAME), key=lambda each: each["id"]))


def going_on(name):
    """The predictions for the rest of the messages, and the figures after them."""
    case, log = ALL_CASES[name], stored_log(name)
    if case.shards > 1:  # First each shard merges what the other had published.
        daemon = case.start(log)
        try:
            daemon.wait_for("model_step", case.shards * case.stored)
        finally:
            daemon.stop()
    late_labels = _run(case, log, _further(case))
    after = s.without(figures(log), "history")  # When a model is archived depends on the clock.
    return {"predictions": _predictions(log), "late_labels": late_labels, **after}


def rolled_back(name):
    """The predictions for the rest of the messages, after a rollback to the last archive."""
    case, log = ALL_CASES[name], stored_log(name)
    internals.request_rollback(log, NAME)
    _run(case, log, _further(case))
    return _predictions(log)


def after_all_waits(name):
    """The counts once every message is read, and examples a day later have ended all the waits.

    Those last examples still wait themselves, so they are learned and not counted.
    """
    case, log = ALL_CASES[name], stored_log(name)
    later = s.START_MS + 2 * 24 * 60 * s.MINUTE_MS
    example = next(each for each in case.messages if "features" in each or "txn" in each)
    key = "txn" if "txn" in example else "id"
    closing = [example | {key: f"last{i}", "at": later + i} for i in range(CLOSING)]
    _run(case, log, case.messages[case.stored :] + closing)
    shown, learned = json.loads(_model_command(log, "show", "--json")), internals.learned(log, NAME)
    examples, positives = results.counts_of(shown["totals"])
    return {"examples": examples, "positives": positives, "step": shown["step"], "learned": learned}
