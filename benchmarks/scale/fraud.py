"""The fraud command's memory, with a million entities and two million payments waiting."""

import random
from collections.abc import Iterator
from itertools import count, islice

from benchmarks.children import Daemon
from benchmarks.figures import Failed
from benchmarks.payments import FRAUD_OPTIONS, WAIT_SECONDS, Payment
from benchmarks.scale.common import FullTable, Setting

_NAME = "fraud"
_CARDS, _TERMINALS, _WAITING = 900_000, 100_000, 2_000_000
_FRAUD_SHARE = 0.005
_START = 1_500_000_000
_ROUNDS_A_WAIT = 8
_AFTER_RESTART = 10_000


class _Run(FullTable):
    def __init__(self, setting: Setting) -> None:
        waiting = setting.sized(_WAITING)
        super().__init__(setting.cluster, _NAME, waiting, waiting + waiting // 10)
        self.cards, self.terminals = setting.sized(_CARDS), setting.sized(_TERMINALS)
        self.chargebacks = self.cluster.create(f"{_NAME}.chargebacks")
        self.options += [
            *FRAUD_OPTIONS,
            f"--label-input={self.chargebacks}",
            f"--max-entities={self.cards + self.terminals}",
        ]
        self._payments = self._generate()
        self._frauds: list[Payment] = []

    def _generate(self) -> Iterator[Payment]:
        """Each wait holds `waiting` payments, and every card and terminal is among them."""
        chance = random.Random(1)
        for txn in count():
            at = _START + txn * WAIT_SECONDS // self.waiting
            fraud = chance.random() < _FRAUD_SHARE
            card = txn if txn < self.cards else chance.randrange(self.cards)
            terminal = txn if txn < self.terminals else chance.randrange(self.terminals)
            amount = round(chance.lognormvariate(3.5 + fraud, 0.8), 2)
            reported = at + WAIT_SECONDS // 2 if fraud else None
            yield Payment(txn, at, f"c{card}", f"t{terminal}", amount, reported)

    def add(self, daemon: Daemon, examples: int) -> None:
        """Sends a backlog of payments, with the chargebacks that are reported meanwhile."""
        sent = list(islice(self._payments, examples))
        self._frauds += [payment for payment in sent if payment.reported]
        due = [fraud for fraud in self._frauds if fraud.reported <= sent[-1].at]
        del self._frauds[: len(due)]
        chargebacks = {self.chargebacks: map(Payment.chargeback, due)}
        self.cluster.stage(self.source.topic, map(Payment.message, sent), chargebacks)
        self.source.drain(daemon)


def run(setting: Setting) -> str:
    run = _Run(setting)
    with run.start() as daemon:
        daemon.ready()
        for _ in range(_ROUNDS_A_WAIT):
            run.add(daemon, -(-run.waiting // _ROUNDS_A_WAIT))
        run.note_peak(daemon, "while the table fills")
        run.note_snapshot(daemon, run.waiting // _ROUNDS_A_WAIT)
        if not daemon.metric("late_labels_total"):
            raise Failed("No chargeback reached the daemon.")
        run.note_restart(daemon, _AFTER_RESTART)
    entities = run.cards + run.terminals
    title = f"{entities:,} entities and {run.waiting:,} waiting payments (target: 1.5 GB in full)"
    return run.report(title)
