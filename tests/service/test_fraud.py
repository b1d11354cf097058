"""Payments on one topic and chargebacks on another, as a fraud team has them."""

import json
import random
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from stream_svm.admin.reshard import reshard
from stream_svm.log.interface import Outgoing
from stream_svm.log.memory import MemoryLog
from stream_svm.messages import Decoder
from stream_svm.state.names import Names
from tests.faults.audit import shard_states
from tests.support import payments, streams
from tests.support.daemon import cli
from tests.support.kafka import eventually
from tests.support.threaded import Threaded
from tests.support.topics import dead_letters, published

CHARGEBACK = replace(
    payments.FIELDS, features="", id="original.txn", time="reported", label_value="1"
)
CONFIG = {
    "options": payments.OPTIONS,
    "decoder": Decoder(payments.FIELDS),
    "label_decoders": {"chargebacks": Decoder(CHARGEBACK)},
    "label_wait": payments.WAIT,
}


def write(log, topic, messages, keys):
    with closing(log.writer()) as writer:
        values = list(map(streams.encode, messages))
        writer.commit([Outgoing(topic, values, [key.encode() for key in keys])], {})


def write_by_card(log, topics, made, chargebacks, everything=None):
    card_of = {payment["txn"]: payment["card"] for payment in everything or made}
    write(log, topics[1], chargebacks, [card_of[c["original"]["txn"]] for c in chargebacks])
    write(log, topics[0], made, [payment["card"] for payment in made])


def test_scores_and_flags_equal_replays_through_kills(log, name, start, tmp_path):
    topics, rng = [f"{name}-payments", f"{name}-chargebacks"], random.Random(0)
    for topic in topics:
        log.create_topic(topic, 1, {})
    made, chargebacks = payments.payments(12_000)
    flags = [*payments.FLAGS, "--flag-rate", "3%", "--keep", "card", "--max-entities", "220"]
    flags += ["--reasons", "3", "--review-rate", "1%"]
    arguments = ["--input", topics[0], "--label-input", topics[1], *flags]

    def reported_between(first, last):
        return [c for c in chargebacks if first <= c["original"]["txn"] + 330 < last]

    # Each round is written whole before its daemon starts, so that it arrives in order of time.
    for first, client in zip(
        range(0, 12_000, 4000), ["librdkafka", "kafka-python"] * 2, strict=False
    ):
        end = first + 4000
        write_by_card(log, topics, made[first:end], reported_between(first, end), made)
        daemon = start(*arguments, "--client", client)
        if end < len(made):
            daemon.ready()
            time.sleep(rng.uniform(0, 0.15))
            daemon.kill()
    daemon.ready()
    found = eventually(lambda: len(some := published(log, name)) >= len(made) and some)

    files = [
        streams.write_jsonl(tmp_path / n, rows) for n, rows in [("p", made), ("c", chargebacks)]
    ]
    cli("replay", files[0], "--label-input", files[1], *flags, "--predictions", tmp_path / "out")
    expected = streams.read_jsonl(tmp_path / "out")
    assert [{key: p[key] for key in e} for p, e in zip(found, expected, strict=True)] == expected
    assert {(p["model"], p["flagged"] == ("reasons" in p)) for p in found} == {(name, True)}
    assert [p["kept"] for p in found] == [{"card": payment["card"]} for payment in made]

    frauds = {chargeback["original"]["txn"] for chargeback in chargebacks}
    flagged = {p["id"] for p in found[6000:] if p["flagged"]}
    assert len(flagged & frauds) > 0.7 * len(flagged) > 50

    answer = json.loads(daemon.request("/predict?explain=true", {"card": "c1", "amount": 1e5})[1])
    assert answer["flagged"] and answer["contributions"]["card.amount.vs_usual"] > 0
    assert answer["model"] == name and not answer["review"]
    assert ("card.amount.vs_usual", 8) in [(r["feature"], r["value"]) for r in answer["reasons"]]


def test_two_shards_keyed_by_card_learn_every_payment_and_can_become_three(log, name):
    topics = [f"{name}-payments", f"{name}-chargebacks"]
    for topic in topics:
        log.create_topic(topic, 6, {})
    made, chargebacks = payments.payments(9000)
    frauds = {chargeback["original"]["txn"] for chargeback in chargebacks}
    config = CONFIG | {"label_decoders": {topics[1]: Decoder(CHARGEBACK)}}

    def run(shards, first, end):
        reported = [c for c in chargebacks if first <= c["original"]["txn"] + 330 < end]
        write_by_card(log, topics, made[first:end], reported, made)
        daemon = Threaded(log, name, topics, shards=shards, **config)
        daemon.wait_for("predictions_total", end - first).stop()
        assert daemon.metric("miskeyed_examples_total") == 0
        assert daemon.metric("late_labels_total", outcome="joined") == len(reported)

    run(2, 0, 8000)
    reshard(log, Names(name), 3)
    run(3, 8000, 9000)
    states = shard_states(log, name)
    assert sum(s.model.report().totals.examples + s.waiting.pending for s in states) == 9000
    scores = {p["id"]: p["score"] for p in published(log, name)}
    for span in range(7000, 8000), range(8000, 8200):  # The second needs the history from before.
        top = sorted(span, key=scores.get)[-len(frauds.intersection(span)) :]
        assert len(frauds.intersection(top)) >= 0.7 * len(top) > 0


@pytest.fixture
def memory():
    log = MemoryLog()
    for topic in ("payments", "chargebacks"):
        log.create_topic(topic, 2, {})
    return log


def test_examples_with_another_key_are_counted(memory):
    made, _ = payments.payments(30)
    keys = [json.dumps({"card": p["card"]}) for p in made[:10]] + [str(p["txn"]) for p in made[10:]]
    made = [payment | {"terminal": "t"} for payment in made]
    write(memory, "payments", made, keys)
    daemon = Threaded(memory, "m", ["payments", "chargebacks"], shards=2, **CONFIG)
    daemon.wait_for("predictions_total", 30).stop()
    assert daemon.metric("miskeyed_examples_total") == 20


def test_a_bad_label_is_told_by_its_cause_and_affects_nothing_else():
    made, chargebacks = payments.payments(1500)

    def run(labels):
        log = MemoryLog()
        for topic, messages in ("payments", made), ("chargebacks", labels):
            log.create_topic(topic, 1, {})
            write(log, topic, messages, [""] * len(messages))
        daemon = Threaded(log, "m", ["payments", "chargebacks"], **CONFIG)
        daemon.wait_for("predictions_total", len(made)).stop()
        causes = [headers["reason"] for _, headers in dead_letters(log, "m")]
        return daemon, causes, shard_states(log, "m")[0].model.report().totals

    first, honest = (
        chargebacks[0],
        next(p for p in made[:9] if p["txn"] != chargebacks[0]["original"]["txn"]),
    )
    odd = [
        first,
        b"{",
        first | {"original": {}},
        first | {"reported": "yesterday"},
        first | {"original": {"txn": "unheard of"}, "amount": 5, "card": "c1"},
    ]
    too_late = {"original": honest, "reported": made[honest["txn"] + 361]["at"]}
    messy = sorted([*chargebacks, too_late], key=lambda label: label["reported"])
    daemon, causes, totals = run([messy[0], *odd, *messy[1:]])
    assert causes == ["malformed", "bad_id", "bad_time"]
    outcomes = [daemon.metric("late_labels_total", outcome=o) for o in ("repeated", "unmatched")]
    assert outcomes == [1, 2]
    clean = run(chargebacks)[2]
    assert totals.examples == clean.examples
    assert (
        totals.true_positives + totals.false_negatives
        == clean.true_positives + clean.false_negatives
    )
