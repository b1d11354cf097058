"""Endless made-up card payments, analysts' reviews of a few, and chargebacks for the frauds.

Fraud shows only against the past: a stolen card spends more than it used to, and a terminal that
has been tampered with goes on cheating for weeks. Now and then one terminal is attacked for hours.
Analysts confirm those payments within minutes. They also clear some frauds, which a chargeback
then overturns. `python -m stream_svm.demo.payments` writes a sample to three files.
"""

import heapq
import itertools
import math
import random
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import msgspec

PAYMENTS_A_DAY = 1500
WAIT = timedelta(days=14)
"""Every label comes sooner than this."""
START = datetime(1985, 1, 1, tzinfo=UTC)
_CALENDAR_SECONDS = 8000 * 365 * 86_400
"""Then the dates start again, since Python's end at the year 9999."""

_CARDS, _TERMINALS, _TERMINALS_A_CARD = 1000, 500, 10
_THEFTS_A_DAY, _THEFT_DAYS = 1.5, 4
_TAMPERINGS_A_DAY, _TAMPERING_DAYS = 0.07, 28
_HONEST_SPLURGES = 0.002
_ATTACK_PERIOD, _FIRST_ATTACK = 30 * PAYMENTS_A_DAY, 25 * PAYMENTS_A_DAY
_ATTACK_TXNS = range(0, 360, 6)
"""From an attack's first payment: every sixth, for about six hours."""
_REVIEWED_FRAUDS, _REVIEWED_OTHERS, _WRONGLY_CLEARED = 0.3, 0.005, 0.2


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


class Review(msgspec.Struct):
    payment: int
    decided: datetime
    verdict: int
    """1 for fraud, and 0 for a payment that the analyst cleared."""


Record = Payment | Chargeback | Review
TOPICS = {Payment: "payments", Chargeback: "chargebacks", Review: "reviews"}


def starts_attack(txn: int) -> bool:
    return txn % _ATTACK_PERIOD == _FIRST_ATTACK


def attacked_terminal(txn: int) -> int | None:
    """Where this payment is made, if it is part of an attack."""
    attack, place = divmod(txn - _FIRST_ATTACK, _ATTACK_PERIOD)
    return (77 + 101 * attack) % _TERMINALS if place in _ATTACK_TXNS else None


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
        fraud = stolen or txn < self._tampered_until[terminal]
        if (attacked := attacked_terminal(txn)) is not None:
            terminal, fraud = attacked, True
        return Payment(txn, at, f"c{card}", f"t{terminal}", round(amount, 2)), fraud


def records(seed: int = 0) -> Iterator[Record]:
    """Every kind, in the order of time."""
    chance = random.Random(seed)
    town, due = _Town(chance), list[tuple[datetime, int, Record]]()
    for txn, at in enumerate(_times(chance)):
        while due and due[0][0] <= at:
            yield heapq.heappop(due)[-1]
        payment, fraud = town.pay(txn, at)
        yield payment
        for time, label in _labels(chance, payment, fraud):
            heapq.heappush(due, (time, txn, label))


def _labels(
    chance: random.Random, payment: Payment, fraud: bool
) -> Iterator[tuple[datetime, Record]]:
    """Perhaps a review, and for a fraud a chargeback after that. Each comes with its time."""
    txn, at = payment.txn, payment.at
    if attacked_terminal(txn) is not None:
        at += _delay(chance, timedelta(minutes=5), timedelta(minutes=15))
        yield at, Review(txn, at, 1)
    elif chance.random() < (_REVIEWED_FRAUDS if fraud else _REVIEWED_OTHERS):
        at += _delay(chance, timedelta(hours=1), timedelta(days=1))
        yield at, Review(txn, at, int(fraud and chance.random() > _WRONGLY_CLEARED))
    if fraud:
        at += _delay(chance, timedelta(days=2), WAIT - (at - payment.at))
        yield at, Chargeback(Original(txn), at)


def _delay(chance: random.Random, typical: timedelta, limit: timedelta) -> timedelta:
    """Lognormal, in whole seconds, from a minute to just short of the limit."""
    while True:
        seconds = int(chance.lognormvariate(math.log(typical.total_seconds()), 1.8))
        if 60 <= seconds < limit.total_seconds():
            return timedelta(seconds=seconds)


def _times(chance: random.Random) -> Iterator[datetime]:
    seconds = 0.0
    while True:
        seconds += chance.expovariate(PAYMENTS_A_DAY / 86_400)
        yield START + timedelta(seconds=int(seconds) % _CALENDAR_SECONDS)


def encoded(some: Iterable[Record]) -> dict[str, list[bytes]]:
    """The records as JSON, by topic."""
    lines: dict[str, list[bytes]] = {topic: [] for topic in TOPICS.values()}
    for record in some:
        lines[TOPICS[type(record)]].append(msgspec.json.encode(record))
    return lines


@click.command()
@click.argument("count", type=click.IntRange(min=1), default=60_000)
def main(count: int) -> None:
    """Writes COUNT records to payments.jsonl, chargebacks.jsonl and reviews.jsonl."""
    for name, lines in encoded(itertools.islice(records(), count)).items():
        Path(f"{name}.jsonl").write_bytes(b"".join(line + b"\n" for line in lines))


if __name__ == "__main__":
    main()
