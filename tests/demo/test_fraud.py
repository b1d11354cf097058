import itertools
import re
import threading
from datetime import timedelta

import msgspec
import pytest

from stream_svm.demo import payments, scenarios, show
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from tests.support.kafka import eventually

ROW = re.compile(r"^ +([\d,]+) +([\d,]+) +([\d.]+)% +([\d.]+)%", re.MULTILINE)


@pytest.fixture(scope="module")
def sample():
    """The payments, chargebacks and reviews, each by their payment's id."""
    made, charged_back, reviewed, times = {}, {}, {}, []
    for record in itertools.islice(payments.records(), 60_000):
        match record:
            case payments.Payment(txn, at):
                made[txn] = record
            case payments.Chargeback(payments.Original(txn), at):
                charged_back[txn] = record
            case payments.Review(txn, at):
                reviewed[txn] = record
        times.append(at)
    assert times == sorted(times)
    assert len(made) + len(charged_back) + len(reviewed) == len(times)
    return made, charged_back, reviewed


def test_no_payment_repeats_and_chargebacks_take_from_minutes_to_weeks(sample):
    made, charged_back, _ = sample
    assert len({msgspec.structs.astuple(each)[1:] for each in made.values()}) == len(made)
    delays = [each.reported - made[txn].at for txn, each in charged_back.items()]
    assert timedelta(0) < min(delays) < timedelta(minutes=30)
    assert timedelta(days=13) < max(delays) < payments.WAIT
    assert 0.005 < len(delays) / len(made) < 0.015


def test_a_chargeback_has_the_last_word_and_overturns_some_verdicts(sample):
    _, charged_back, reviewed = sample
    both = reviewed.keys() & charged_back.keys()
    assert all(reviewed[txn].decided < charged_back[txn].reported for txn in both)
    cleared = {txn for txn, review in reviewed.items() if review.verdict == 0}
    assert 10 < len(cleared & both) < len(cleared) / 5


def test_analysts_confirm_an_attack_on_one_terminal_within_minutes(sample):
    made, _, reviewed = sample
    attack = [each for txn, each in made.items() if payments.attacked_terminal(txn) is not None]
    assert (len(attack), len({each.terminal for each in attack})) == (60, 1)
    assert attack[-1].at - attack[0].at < timedelta(hours=7)
    for each in attack:
        assert reviewed[each.txn].verdict == 1
        assert reviewed[each.txn].decided - each.at < timedelta(minutes=15)


def watch(scenario, seconds, monkeypatch):
    """Runs that many seconds' worth, as fast as the daemon keeps up. Returns the daemon."""
    daemons, stream = [], show._stream

    def in_step(scenario, daemon, _):
        def ticks():
            for tick in range(seconds * scenarios.TICKS_A_SECOND + 1):
                if tick % scenarios.TICKS_A_SECOND == 0:
                    sent = daemon.log.span(Partition("payments", 0)).end
                    eventually(
                        lambda sent=sent: metric(daemon, "predictions_total") > 0.98 * sent - 1
                    )
                yield tick

        daemons.append(daemon)
        stream(scenario, daemon, ticks())

    monkeypatch.setattr(show, "_open_log", lambda _: (MemoryLog(), "memory"))
    monkeypatch.setattr(show, "_stream", in_step)
    show.run(scenario, ("127.0.0.1", 0), seconds, threading.Event())
    return daemons[0]


def metric(daemon, name):
    return daemon.metrics.registry.get_sample_value(f"stream_svm_{name}")


def test_within_half_a_minute_the_flag_catches_fraud_and_the_topics_stay_short(monkeypatch, capsys):
    monkeypatch.setattr(show, "KEPT_RECORDS", 10_000)
    daemon = watch(scenarios.Fraud(), 28, monkeypatch)

    printed = capsys.readouterr().out
    assert printed.count("Terminal t77 is attacked") == 1
    rows = ROW.findall(printed)
    (_, _, _, first_recall), (_, _, precision, recall) = rows[0], rows[-1]
    assert float(precision) > 40 and float(recall) > 40 > 2 * float(first_recall)
    for topic in ("payments", "fraud.predictions"):
        start, end = daemon.log.span(Partition(topic, 0))
        assert end - start < 12_000 < start
