import itertools
import re
import threading

import msgspec

from stream_svm.demo import payments, scenarios, show
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from tests.support.kafka import eventually

ROW = re.compile(r"^ +([\d,]+) +([\d,]+) +([\d.]+)% +([\d.]+)%", re.MULTILINE)


def test_no_payment_repeats_and_each_chargeback_follows_its_own_within_the_wait():
    made, rows = {}, set()
    for record in itertools.islice(payments.records(), 40_000):
        if isinstance(record, payments.Payment):
            made[record.txn] = record.at
            rows.add(msgspec.structs.astuple(record)[1:])
        else:
            at = made[record.original.txn]
            assert at < record.reported < at + payments.WAIT
    assert 39_000 < len(rows) == len(made) < 39_900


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


def test_within_twenty_seconds_the_flag_catches_fraud_and_the_topics_stay_short(
    monkeypatch, capsys
):
    monkeypatch.setattr(show, "KEPT_RECORDS", 10_000)
    daemon = watch(scenarios.Fraud(), 20, monkeypatch)

    rows = ROW.findall(capsys.readouterr().out)
    (_, _, _, first_recall), (_, _, precision, recall) = rows[0], rows[-1]
    assert float(precision) > 40 and float(recall) > 40 > 2 * float(first_recall)
    for topic in ("payments", "fraud.predictions"):
        start, end = daemon.log.span(Partition(topic, 0))
        assert end - start < 12_000 < start
