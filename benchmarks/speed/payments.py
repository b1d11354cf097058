"""The fraud part's two workloads: the same payments, for the fraud command and a plain model."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.payments import FLAT, FRAUD_OPTIONS, WAIT_SECONDS, Payment, Repeated
from benchmarks.workloads import LARGE_BATCH_BYTES, Message

_CLOCK_LAG = 5
"""The clock is the median of this many records."""


@dataclass(frozen=True)
class PlainPayments:
    """Each payment carries its label. Cards and terminals are categories, and nothing waits."""

    payments: Repeated
    name = "fraud"
    label_input = False
    batch_bytes = LARGE_BATCH_BYTES
    options = (*FLAT, "--ignore", "at")

    @property
    def row_bytes(self) -> float:
        return len(self.payments[0].message()[1])

    @property
    def first_wait(self) -> int:
        """The plain model has none, but it starts at the same place in the stream."""
        payments = self.payments.payments
        # Until the first chargeback, every payment rightly has the same probability.
        taught = min(payment.reported for payment in payments if payment.reported)
        return self._before(max(payments[0].at + WAIT_SECONDS, taught), len(payments))

    def label(self, id: int) -> int:
        return int(self.payments[id].reported is not None)

    def learned(self, sent: int) -> int:
        return sent

    def messages(self, ids: range) -> Iterator[Message]:
        return (self.payments[id].message(labelled=True) for id in ids)

    def _before(self, time: float, sent: int) -> int:
        return bisect_left(range(sent), time, key=lambda id: self.payments[id].at)


class RawPayments(PlainPayments):
    """Payments on one topic, and chargebacks on another."""

    label_input = True
    options = FRAUD_OPTIONS

    def learned(self, sent: int) -> int:
        return self._before(self.payments[sent - _CLOCK_LAG].at - WAIT_SECONDS, sent)

    def messages(self, ids: range) -> Iterator[Message]:
        return (self.payments[id].message() for id in ids)

    def labels(self, ids: range) -> Iterator[Message]:
        """The chargebacks reported from the first of these payments until the next after them."""
        start, end = self.payments[ids.start].at, self.payments[ids.stop].at
        earlier = range(self._before(start - WAIT_SECONDS, ids.start), ids.stop)
        frauds = (p for p in map(self.payments.__getitem__, earlier) if p.reported)
        due = [fraud for fraud in frauds if start <= fraud.reported < end]
        return map(Payment.chargeback, sorted(due, key=lambda fraud: fraud.reported))
