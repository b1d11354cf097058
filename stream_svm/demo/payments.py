"""Endless made-up card payments, and the chargebacks that follow the fraudulent ones days later.

Fraud shows only against the past: a stolen card spends more than it used to, and a terminal that
has been tampered with goes on cheating for weeks. `python -m stream_svm.demo.payments` writes a
sample to two files.
"""

import heapq
import itertools
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import msgspec

PAYMENTS_A_DAY = 1500
WAIT = timedelta(days=7)
"""Every chargeback comes sooner than this."""
START = datetime(1985, 1, 1, tzinfo=UTC)
_CALENDAR_SECONDS = 8000 * 365 * 86_400
"""Then the dates start again, since Python's end at the year 9999."""

_CARDS, _TERMINALS, _TERMINALS_A_CARD = 1000, 500, 10
_THEFTS_A_DAY, _THEFT_DAYS = 1.5, 4
_TAMPERINGS_A_DAY, _TAMPERING_DAYS = 0.07, 28
_HONEST_SPLURGES = 0.002


class Payment(msgspec.Struct):
    txn: int
    at: datetime
    card: str
    terminal: str
    amount: float


class Original(msgspec.Struct):
    txn: int


class Chargeback(msgspec.Struct):
    original: Original
    reported: datetime


class _Town:
    """Who pays where and how much, and which cards and terminals are in criminal hands."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._usual = [chance.lognormvariate(3.5, 0.8) for _ in range(_CARDS)]
        self._haunts = [chance.sample(range(_TERMINALS), _TERMINALS_A_CARD) for _ in range(_CARDS)]
        self._stolen_until, self._tampered_until = [0] * _CARDS, [0] * _TERMINALS

    def pay(self, txn: int, at: datetime) -> tuple[Payment, bool]:
        """A payment, and whether it is fraud."""
        chance = self._chance
        if chance.random() < _THEFTS_A_DAY / PAYMENTS_A_DAY:
            self._stolen_until[chance.randrange(_CARDS)] = txn + _THEFT_DAYS * PAYMENTS_A_DAY
        if chance.random() < _TAMPERINGS_A_DAY / PAYMENTS_A_DAY:
            until = txn + _TAMPERING_DAYS * PAYMENTS_A_DAY
            self._tampered_until[chance.randrange(_TERMINALS)] = until
        card = chance.randrange(_CARDS)
        terminal, stolen = chance.choice(self._haunts[card]), txn < self._stolen_until[card]
        amount = self._usual[card] * chance.lognormvariate(0, 0.3)
        if stolen or chance.random() < _HONEST_SPLURGES:
            amount *= chance.uniform(2, 6)
        payment = Payment(txn, at, f"c{card}", f"t{terminal}", round(amount, 2))
        return payment, stolen or txn < self._tampered_until[terminal]


def records(seed: int = 0) -> Iterator[Payment | Chargeback]:
    """Both kinds, in the order of time."""
    chance = random.Random(seed)
    town, due = _Town(chance), list[tuple[datetime, int]]()
    for txn, at in enumerate(_times(chance)):
        while due and due[0][0] <= at:
            reported, charged = heapq.heappop(due)
            yield Chargeback(Original(charged), reported)
        payment, fraud = town.pay(txn, at)
        yield payment
        if fraud:
            delay = timedelta(seconds=chance.randrange(86_400, 6 * 86_400))
            heapq.heappush(due, (at + delay, txn))


def _times(chance: random.Random) -> Iterator[datetime]:
    seconds = 0.0
    while True:
        seconds += chance.expovariate(PAYMENTS_A_DAY / 86_400)
        yield START + timedelta(seconds=int(seconds) % _CALENDAR_SECONDS)


def encoded(some: Iterator[Payment | Chargeback], count: int) -> tuple[list[bytes], list[bytes]]:
    """The next `count` records as JSON: the payments, and the chargebacks."""
    payments: list[bytes] = []
    chargebacks: list[bytes] = []
    for record in itertools.islice(some, count):
        (payments if isinstance(record, Payment) else chargebacks).append(
            msgspec.json.encode(record)
        )
    return payments, chargebacks


@click.command()
@click.argument("count", type=click.IntRange(min=1), default=60_000)
def main(count: int) -> None:
    """Writes COUNT records to payments.jsonl and chargebacks.jsonl."""
    for name, lines in zip(("payments", "chargebacks"), encoded(records(), count), strict=True):
        Path(f"{name}.jsonl").write_bytes(b"".join(line + b"\n" for line in lines))


if __name__ == "__main__":
    main()
