"""Payments at a steady rate, made a column at a time so that millions take seconds."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from benchmarks.payments import WAIT_SECONDS
from stream_svm.compiled.strings import ByteStrings

CARDS, TERMINALS = 180_000, 20_000
_FRAUD_SHARE = 0.005
_START = np.datetime64("2024-03-04T00:00:00")
_AT_ONCE = 250_000
_CARDS = np.char.mod(b'Z","card":"c%d","terminal":', np.arange(CARDS))
_TERMINALS = np.char.mod(b'"t%d","amount":', np.arange(TERMINALS))
_AMOUNTS = np.char.mod(b"%.2f}", np.arange(100_000) / 100)


class Messages(NamedTuple):
    keys: ByteStrings
    values: ByteStrings

    def lines(self) -> bytes:
        return b"".join(value + b"\n" for value in self.values.tolist())


class Stream:
    """`waiting` payments fill one wait. A chargeback's delay is anything up to 98% of that."""

    def __init__(self, waiting: int, wait_seconds: int = WAIT_SECONDS) -> None:
        self._waiting, self._wait_seconds = waiting, wait_seconds
        self._random = np.random.default_rng(0)
        self._unreported = np.zeros((0, 2), np.int64)
        """Each fraud's id, and the second in which it will be reported."""
        self.payments = self.payment_bytes = self.chargebacks = 0

    def take(self, count: int) -> Iterator[tuple[Messages, Messages]]:
        """The next payments, in runs, each with the chargebacks that are reported meanwhile."""
        for start in range(0, count, _AT_ONCE):
            ids = self.payments + np.arange(min(count - start, _AT_ONCE))
            seconds = ids * self._wait_seconds // self._waiting
            yield self._payments(ids, seconds), self._chargebacks(seconds[-1])

    def _payments(self, ids: np.ndarray, seconds: np.ndarray) -> Messages:
        random, count = self._random, len(ids)
        fraud = random.random(count) < _FRAUD_SHARE
        delays = random.integers(1, self._wait_seconds * 98 // 100, fraud.sum())
        self._unreported = np.r_[self._unreported, np.c_[ids[fraud], seconds[fraud] + delays]]
        cents = (100 * random.lognormal(3.5 + fraud, 0.8)).astype(int)
        values = _column(
            *(b'{"txn":', keys := ids.astype("S10"), b',"at":"', _times(seconds)),
            *(random.choice(_CARDS, count), random.choice(_TERMINALS, count)),
            _AMOUNTS.take(cents, mode="clip"),
        )
        self.payments += count
        self.payment_bytes += int(values.sizes.sum())
        return Messages(_column(keys), values)

    def _chargebacks(self, before: int) -> Messages:
        is_due = self._unreported[:, 1] < before
        due, self._unreported = self._unreported[is_due], self._unreported[~is_due]
        ids, seconds = due[due[:, 1].argsort()].T
        self.chargebacks += len(ids)
        keys, times = ids.astype("S10"), _times(seconds)
        values = _column(b'{"original":{"txn":', keys, b'},"reported":"', times, b'Z"}')
        return Messages(_column(keys), values)


def _times(seconds: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(seconds, return_inverse=True)
    return (_START + distinct).astype("S19")[which]


def _column(*pieces: np.ndarray | bytes) -> ByteStrings:
    texts = reduce(np.strings.add, pieces)
    starts = np.arange(len(texts)) * texts.itemsize
    return ByteStrings(texts.view(np.uint8), starts, np.strings.str_len(texts))
