"""The fraud benchmarks' own logic: what they send, and what the peers may know."""

import json
import random

import numpy as np
import pytest

from benchmarks.payments import WAIT_SECONDS, Payment, Repeated
from benchmarks.quality.fraud import features, peers
from benchmarks.speed.payments import PlainPayments, RawPayments

DAY = features.DAY


@pytest.fixture(scope="module")
def payments():
    """Sixty days, in which terminal t0 always cheats. Whole hours make times tie."""
    chance = random.Random(1)
    times = sorted(1_500_000_000 + 3600 * chance.randrange(60 * 24) for _ in range(1500))
    made = []
    for txn, at in enumerate(times):
        card, terminal = chance.randrange(20), chance.randrange(8)
        reported = None if terminal else at + WAIT_SECONDS - 60
        made.append(Payment(txn, at, f"c{card}", f"t{terminal}", chance.randrange(1, 99), reported))
    return made


def test_the_window_features_use_only_what_was_known(payments):
    table = features.feature_sets(payments)["handbook"]
    for row in range(0, len(payments), 37):
        own, expected = payments[row], []
        past = payments[: row + 1]
        amounts = [(own.at - p.at, p.amount) for p in past if p.card == own.card]
        frauds = [
            (own.at - p.at - WAIT_SECONDS, p.reported is not None)
            for p in past
            if p.terminal == own.terminal
        ]
        for aged in (amounts, frauds):
            for days in (1, 7, 30):
                values = [value for age, value in aged if 0 <= age < days * DAY]
                expected += [len(values), sum(values) / max(len(values), 1)]
        assert table[row, 3:] == pytest.approx(expected)


def test_an_online_peer_learns_each_payment_one_wait_late(payments):
    times, test, learned = np.array([p.at for p in payments]), np.arange(1000, 1500, 7), []
    task = peers.Task(np.zeros((len(times), 1)), np.zeros(len(times)), times, test)
    counts = task.online(learned.append, lambda _: len(learned))
    assert learned == list(range(counts[-1]))
    assert counts == [sum(times < times[row] - WAIT_SECONDS) for row in test]


def test_each_chargeback_is_sent_once_across_backlogs_and_passes(payments):
    raw, plain = RawPayments(Repeated(payments)), PlainPayments(Repeated(payments))
    cuts = [range(700), range(700, 1600), range(1600, 3200)]
    sent = [json.loads(value) for ids in cuts for _, value in raw.messages(ids)]
    charged = [json.loads(value)["original"]["txn"] for ids in cuts for _, value in raw.labels(ids)]
    labelled = [json.loads(value) for _, value in plain.messages(range(3200))]

    assert [row["at"] for row in sent] == sorted(row["at"] for row in sent)
    labels = [row.pop("label") for row in labelled]
    assert labelled == sent
    assert charged == list(np.flatnonzero(labels))[: len(charged)]
    assert len(charged) >= sum(labels[: raw.learned(3200)]) > 300
