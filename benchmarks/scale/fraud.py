"""The fraud command's memory, with a million entities and two million payments waiting."""

import random
import time
from collections.abc import Iterator
from itertools import count, islice

from benchmarks.children import Daemon
from benchmarks.figures import Failed, number, progress, table
from benchmarks.payments import FRAUD_OPTIONS, WAIT_SECONDS, Payment
from benchmarks.scale.common import Input, Setting, frames, last_snapshot

_NAME = "fraud"
_CARDS, _TERMINALS, _WAITING = 900_000, 100_000, 2_000_000
_FRAUD_SHARE = 0.005
_START = 1_500_000_000
_ROUNDS_A_WAIT = 8
_SMALLEST_ROUND = 10_000
"""Even a small table writes 16 MB of deltas before a snapshot."""


class _Run:
    def __init__(self, setting: Setting) -> None:
        self.cluster, self.waiting = setting.cluster, setting.sized(_WAITING)
        self.cards, self.terminals = setting.sized(_CARDS), setting.sized(_TERMINALS)
        self.source = Input(self.cluster, f"{_NAME}.payments")
        self.chargebacks = self.cluster.create(f"{_NAME}.chargebacks")
        self._payments = self._generate()
        self._frauds: list[Payment] = []
        self.lines: list[list[str]] = []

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

    def start(self) -> Daemon:
        options = *FRAUD_OPTIONS, f"--label-input={self.chargebacks}"
        limits = (
            f"--max-pending={self.waiting + self.waiting // 10}",
            f"--max-entities={self.cards + self.terminals}",
        )
        return Daemon(self.cluster.address, _NAME, self.source.topic, *options, *limits)

    def add(self, daemon: Daemon, payments: int) -> None:
        """Sends a backlog of payments, with the chargebacks that are reported meanwhile."""
        sent = list(islice(self._payments, payments))
        self._frauds += [payment for payment in sent if payment.reported]
        due = [fraud for fraud in self._frauds if fraud.reported <= sent[-1].at]
        del self._frauds[: len(due)]
        chargebacks = {self.chargebacks: map(Payment.chargeback, due)}
        self.cluster.stage(self.source.topic, map(Payment.message, sent), chargebacks)
        self.source.drain(daemon)

    def note(self, what: str, figure: str) -> None:
        progress(f"{what}: {figure}")
        self.lines.append([what, figure])

    def note_peak(self, daemon: Daemon, when: str) -> None:
        daemon.until(lambda: daemon.metric("pending_labels") >= self.waiting, "fill its table")
        self.note(f"Peak memory {when}", f"{number(daemon.peak_mb())} MB")

    def learn_until_snapshot(self, daemon: Daemon) -> int:
        """A snapshot is due once the deltas outgrow the last. Returns its size."""
        for _ in range(4 * _ROUNDS_A_WAIT):
            start = self.cluster.span(f"{_NAME}.state")[1]
            self.add(daemon, max(self.waiting // _ROUNDS_A_WAIT, _SMALLEST_ROUND))
            if size := last_snapshot(frames(self.cluster, _NAME, start)):
                return size
        raise Failed("The daemon wrote no snapshot of its full table.")


def run(setting: Setting) -> str:
    run = _Run(setting)
    with run.start() as daemon:
        daemon.ready()
        for _ in range(_ROUNDS_A_WAIT):
            run.add(daemon, -(-run.waiting // _ROUNDS_A_WAIT))
        run.note_peak(daemon, "while the table fills")
        size = run.learn_until_snapshot(daemon)
        run.note_peak(daemon, f"while learning, through a snapshot of {number(size / 1e6)} MB")
        if not daemon.metric("late_labels_total"):
            raise Failed("No chargeback reached the daemon.")
        daemon.process.terminate()
        daemon.process.wait()
    began = time.monotonic()
    with run.start() as daemon:
        daemon.ready()
        run.note(
            "From a new process's start until it is ready", f"{time.monotonic() - began:.1f} s"
        )
        run.add(daemon, _SMALLEST_ROUND)
        run.note_peak(daemon, "of that process, through its restore")
    entities = run.cards + run.terminals
    title = f"{entities:,} entities and {run.waiting:,} waiting payments (target: 1.5 GB in full)"
    return table(title, ["Figure", "Measured"], run.lines)
