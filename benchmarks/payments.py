"""Payments and their chargebacks, and the command of docs/fraud.md that reads them."""

import time
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchmarks.workloads import Message, read_lines
from stream_svm.demo import payments as made_up

DAY = 86_400
WAIT_SECONDS = 7 * DAY
FLAT = ("--features-field", ".", "--id-field", "txn")
FRAUD_OPTIONS = (
    *(*FLAT, "--time-field", "at"),
    *("--label-id-field", "original.txn", "--label-time-field", "reported", "--label-value", "1"),
    *("--label-wait", "7d", "--on-timeout", "0", "--entity", "card", "--entity", "terminal"),
    *("--flag-rate", "0.5%", "--keep", "card"),
)
"""All of the command but its two inputs."""
_STAND_IN_RECORDS = 100_000


class Payment(NamedTuple):
    txn: int
    at: float
    """In seconds since 1970, as `reported` is."""
    card: str
    terminal: str
    amount: float
    reported: float | None
    """None unless it is reported as fraud."""

    def message(self, labelled: bool = False) -> Message:
        label = f',"label":{int(self.reported is not None)}' if labelled else ""
        value = (
            f'{{"txn":{self.txn},"at":"{_iso(self.at)}","card":"{self.card}",'
            f'"terminal":"{self.terminal}","amount":{self.amount}{label}}}'
        )
        return b"%d" % self.txn, value.encode()

    def chargeback(self) -> Message:
        value = f'{{"original":{{"txn":{self.txn}}},"reported":"{_iso(self.reported)}"}}'
        return b"%d" % self.txn, value.encode()


def fraud_options(wait: str, *flag: str) -> list[str]:
    """The command with another wait, and perhaps another option in place of `--flag-rate`."""
    options = list(FRAUD_OPTIONS)
    options[options.index("--label-wait") + 1] = wait
    if flag:
        place = options.index("--flag-rate")
        options[place : place + 2] = flag
    return options


def read(folder: Path | None) -> list[Payment]:
    """payments.jsonl.gz and chargebacks.jsonl.gz in `folder`. With no folder, the demo's.

    The demo's slowest chargebacks are brought forward to within the wait.
    """
    if folder:
        names = "payments", "chargebacks"
        rows = [row for name in names for row in read_lines(folder / f"{name}.jsonl.gz")]
    else:
        rows = msgspec.to_builtins(list(islice(made_up.records(), _STAND_IN_RECORDS)))
    reported = _reported(rows)
    return [
        Payment(
            r["txn"],
            at := _seconds(r["at"]),
            r["card"],
            r["terminal"],
            r["amount"],
            min(reported[r["txn"]], at + WAIT_SECONDS - 60) if r["txn"] in reported else None,
        )
        for r in rows
        if "txn" in r
    ]


def disputed(payments: list[Payment], folder: Path) -> list[Payment]:
    """The same, reported as in disputes.jsonl.gz. That lacks the frauds that are reported last."""
    reported = _reported(read_lines(folder / "disputes.jsonl.gz"))
    return [p._replace(reported=reported.get(p.txn)) if p.reported else p for p in payments]


def _reported(rows: list[Any]) -> dict[int, float]:
    return {r["original"]["txn"]: _seconds(r["reported"]) for r in rows if "original" in r}


@dataclass(frozen=True)
class Repeated:
    """The same payments over and over, under fresh ids and at ever later times."""

    payments: list[Payment]

    def __getitem__(self, id: int) -> Payment:
        passes, place = divmod(id, len(self.payments))
        days = (self.payments[-1].at - self.payments[0].at) // DAY + 1
        payment, later = self.payments[place], passes * days * DAY
        reported = payment.reported and payment.reported + later
        return payment._replace(txn=id, at=payment.at + later, reported=reported)


def _iso(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
