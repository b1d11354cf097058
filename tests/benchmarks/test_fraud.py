"""The fraud benchmarks' own logic: what they send, and what the peers may know."""

import json
import random

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.payments import DAY, WAIT_SECONDS, Payment, Repeated
from benchmarks.quality import labels
from benchmarks.quality.fraud import features, peers
from benchmarks.quality.replay import Predictions
from benchmarks.speed.payments import PlainPayments, RawPayments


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


@pytest.fixture(scope="module")
def disputed(payments):
    chance = random.Random(2)
    return [
        p._replace(reported=p.reported and p.at + 3600 * chance.randrange(1, 200)) for p in payments
    ]


def test_no_later_payment_or_report_changes_a_row_of_features(disputed):
    table = features.as_labels_come(disputed)
    for row in range(100, len(disputed), 97):
        now = disputed[row].at
        known = [
            p._replace(reported=p.reported if p.reported and p.reported < now else None)
            for p in disputed[: row + 1]
        ]
        assert features.as_labels_come(known)[row] == pytest.approx(table[row])


def test_a_report_reaches_the_next_row_of_features():
    times, reported = DAY * np.arange(4.0), np.array([1.5 * DAY, np.inf, np.inf, np.inf])
    table = features.known_frauds(["t"] * 4, times, np.full(4, 9.0), reported)
    assert not table[:2].any()
    assert table[2] == pytest.approx([0, 1, 1, np.exp(-2 / 7), 1 / 2, 2, np.log(10)])


def test_the_peers_learn_a_fraud_when_it_is_reported_and_assume_honesty_after_the_hold(disputed):
    times, test, learned = np.array([p.at for p in disputed]), np.arange(1000, 1500, 7), []
    task = peers.Task(np.zeros((len(times), 1)), times, features.report_times(disputed), DAY, test)
    counts = task.online(lambda *lesson: learned.append(lesson), lambda _: len(learned))
    for now, count in zip(times[test], counts, strict=True):
        frauds = [(p.txn, True) for p in disputed if p.reported and p.reported < now]
        old = [p for p in disputed if p.at + DAY < now]
        honest = [(p.txn, False) for p in old if not p.reported or p.reported > p.at + DAY]
        assert sorted(learned[:count]) == sorted(frauds + honest)
        assert dict(zip(*task.known(now), strict=True)) == dict(honest + frauds)


def test_a_wrong_label_is_corrected_ten_minutes_later():
    sent = map(json.loads, labels.corrected_labels(np.array([1, 0]), np.array([True, False])))
    found = [(row["id"], row["at"] - labels.START, row["label"]) for row in sent]
    assert found == [(0, 5, 0), (1, 15, 0), (0, 605, 1)]


def test_the_attack_is_on_one_clean_terminal(payments):
    attack = labels.attack_on(payments)
    assert [p.at - attack[0].at for p in attack] == list(range(0, 6 * 3600, 60))
    assert {p.reported - p.at for p in attack} == {600}
    assert len({p.terminal for p in attack} - {"t0"}) == 1


def test_true_chances_predict_the_clicks_and_halved_ones_half_of_them():
    _, _, chances, clicked = labels.click_stream(0.01, 400_000)
    assert clicked.mean() == pytest.approx(0.01, rel=0.1)
    first_wait = np.arange(len(chances)) < 200_000
    found = Predictions(chances, chances / (1 + first_wait), clicked)
    ratios = [float(cell.split()[0]) for cell in labels.ratios(found, clicked, first_wait)]
    assert ratios == pytest.approx([0.5, 0.5, 1, 1], rel=0.15)


def test_each_chargeback_is_sent_once_across_backlogs_and_passes(payments):
    raw, plain = RawPayments(Repeated(payments)), PlainPayments(Repeated(payments))
    cuts = [range(700), range(700, 1600), range(1600, 3200)]
    sent = [json.loads(value) for ids in cuts for _, value in raw.messages(ids)]
    charged = [json.loads(value)["original"]["txn"] for ids in cuts for _, value in raw.labels(ids)]
    labelled = [json.loads(value) for _, value in plain.messages(range(3200))]

    assert [row["at"] for row in sent] == sorted(row["at"] for row in sent)
    frauds = [row.pop("label") for row in labelled]
    assert labelled == sent
    assert charged == list(np.flatnonzero(frauds))[: len(charged)]
    assert len(charged) >= sum(frauds[: raw.learned(3200)]) > 300


def test_river_finds_the_terminal_that_cheats(disputed):
    """The other peers are only in the bench extra."""
    times, reported = np.array([p.at for p in disputed]), features.report_times(disputed)
    test, table = np.arange(1000, 1500), features.as_labels_come(disputed)
    task = peers.Task(table, times, reported, 7 * DAY, test, shortlist=True)
    found = [roc_auc_score(reported[test] < np.inf, s) for _, s in peers.river(task)]
    assert min(found) > 0.95
