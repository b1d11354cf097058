"""Picks the highest `rate` of a stream of scores, for `--flag-rate` and `--review-rate`.

It keeps the highest scores of a sliding window, in order. The window is as long as it takes to earn
a set number of picks, so the quantile has about that rank among them at any rate and on any scale.
Each example earns `rate` of a pick as credit, and each pick spends one. Credit moves the rank down
the list and debt moves it up, which corrects any drift, decides ties, and stops a flood when the
scores leap.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.errors import BadUsage
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table, allocated

NEVER = -math.inf
"""The score of an example that counts towards the rate, but may not be picked."""

_LOWEST_RATE = 1e-6
_SCORES_PER_PICK = 3
_RANKS_PER_CREDIT = 2
_EXPIRIES_PER_WINDOW = 16
_QUANTILE = record(
    rate=0.0,
    score=np.inf,  # the threshold for a pick
    credit=0.0,  # picks earned and not spent
    seen=0,  # examples of the stream
    start=0,  # how many of them came before the window
    size=0,  # how many top scores are kept
)
_TOP_SCORE = record(score=0.0, number=0)


def check_rate(option: str, rate: float | None) -> None:
    if rate is not None and not _LOWEST_RATE <= rate < 1:
        raise BadUsage(f"{option} must be at least 0.0001% and below 100%, not {rate * 100:g}%")


class TopShare(NamedTuple):
    quantile: Records
    top: Table
    picks_per_window: int

    @classmethod
    def of(cls, rate: float, picks_per_window: int) -> "TopShare":
        top = Table.of(_TOP_SCORE, _SCORES_PER_PICK * picks_per_window)
        share = cls(allocated(_QUANTILE, 1), top, picks_per_window)
        share.quantile["rate"] = rate
        return share

    @property
    def rate(self) -> float:
        return float(self.quantile["rate"][0])

    @property
    def threshold(self) -> float:
        return float(self.quantile["score"][0])

    def emptied(self) -> "TopShare":
        return self.of(self.rate, self.picks_per_window)

    def lowest_pick_among(self, count: int) -> float:
        """None of the next `count` scores is picked if it is below this, whatever they are.

        A kept score that outlasts them gives way only to a higher one. So if there are enough of
        those to fill every rank, the quantile stays among them or above.
        """
        quantile, ranks = self.quantile[0], self._lowest_rank()
        kept, window = self.top.rows[: quantile["size"]], int(self.picks_per_window / self.rate)
        lasting = kept["score"][kept["number"] > quantile["seen"] + count - window]
        return float(lasting[ranks - 1]) if len(lasting) >= ranks else -math.inf

    def pick(self, scores: Floats, follow_from: int) -> Flags:
        """Whether each is picked. Those from `follow_from` on join the stream."""
        picked = np.empty(len(scores), np.bool_)
        _pick(self, np.ascontiguousarray(scores), follow_from, picked)
        return picked

    @compiled
    def _follow(self, quantile: Any, score: float, picked: bool) -> None:
        quantile.seen += 1
        quantile.credit = min(quantile.credit + quantile.rate - picked, self.picks_per_window)
        window = self.picks_per_window / quantile.rate
        if quantile.seen - quantile.start >= window * (1 + 1 / _EXPIRIES_PER_WINDOW):
            self._expire(quantile, quantile.seen - int(window))
        self._insert(quantile, score)

        earned = quantile.rate * (quantile.seen - quantile.start)
        extra = min(_RANKS_PER_CREDIT * quantile.credit, earned)  # At most twice the rate.
        rank = min(int(earned + extra), self._lowest_rank(), quantile.size)
        quantile.score = self.top.rows[rank - 1].score if rank > 0 else math.inf

    @compiled
    def _lowest_rank(self) -> int:
        """The lowest rank that the threshold takes. Scores below it replace those that expire."""
        return len(self.top.rows) * 3 // 4

    @compiled
    def _expire(self, quantile: Any, start: int) -> None:
        kept = 0
        for entry in self.top.rows[: quantile.size]:
            if entry.number > start:
                self.top.put(kept, entry)
                kept += 1
        if quantile.size == len(self.top.rows) and kept < self._lowest_rank():
            # The scores have fallen, and too few of the new ones were kept to find their quantile.
            kept, start = 0, quantile.seen - 1
        quantile.size, quantile.start = kept, start

    @compiled
    def _insert(self, quantile: Any, score: float) -> None:
        top = self.top.rows
        if quantile.size < len(top):
            quantile.size += 1
        elif score <= top[len(top) - 1].score:
            return
        place = quantile.size - 1
        while place and top[place - 1].score < score:
            self.top.put(place, top[place - 1])
            place -= 1
        entry = self.top.edit(place)
        entry.score, entry.number = score, quantile.seen


@entry_point
def _pick(share: TopShare, scores: Floats, follow_from: int, picked: Flags) -> None:
    quantile = share.quantile[0]
    for i, score in enumerate(scores):
        ties = score == quantile.score and score != NEVER
        picked[i] = score > quantile.score or (ties and quantile.credit >= 0)
        if i >= follow_from:
            share._follow(quantile, score, picked[i])
