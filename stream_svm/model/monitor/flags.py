"""Which predictions are flagged: those above `--threshold`, or the top `--flag-rate` of traffic.

For a rate, the model keeps the highest scores of a sliding window, in order. The window is as long
as it takes to earn FLAGS_PER_WINDOW flags, so the quantile has about that rank among them at any
rate and on any scale. Each example earns `rate` of a flag as credit, and each flag spends one.
Credit moves the rank down the list and debt moves it up, which corrects any drift, decides ties,
and stops a flood when the scores leap.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from stream_svm.compiled.arrays import Flags, Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.errors import BadUsage
from stream_svm.model.batches import FLAGGED, NO_FLAG
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table, allocated
from stream_svm.options import ModelOptions

FLAGS_PER_WINDOW = 128
FLAG_TOTALS = record(flagged=0, flag_outcomes=np.zeros((2, 2), np.int64))  # [flagged, label]

_LOWEST_RATE = 1e-6
_TOP_SCORES = 384
_RANKS_PER_CREDIT = 2
_LOWEST_RANK = _TOP_SCORES * 3 // 4
"""Below it are scores that only fill the places of expired ones."""
_EXPIRIES_PER_WINDOW = 16
_QUANTILE = record(
    rate=0.0,
    score=np.inf,  # the one to beat for a flag
    credit=0.0,  # flags earned and not spent
    seen=0,  # examples of the stream
    start=0,  # how many of them came before the window
    size=0,  # how many top scores are kept
)
_TOP_SCORE = record(score=0.0, number=0)


class Flagging(Struct, frozen=True):
    """The flags that were published, and how they turned out. The counts only rise."""

    threshold: float | None
    """The score in force. None while no score would be flagged, or every one."""
    flagged: int
    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int
    precision: float | None
    recall: float | None

    @classmethod
    def of(cls, totals: Records, threshold: float) -> "Flagging":
        (passed, missed), (false, true) = totals["flag_outcomes"][0].tolist()
        return cls(
            threshold=threshold if math.isfinite(threshold) else None,
            flagged=int(totals["flagged"][0]),
            true_positives=true,
            false_positives=false,
            true_negatives=passed,
            false_negatives=missed,
            precision=true / (true + false) if true + false else None,
            recall=true / (true + missed) if true + missed else None,
        )


def count_outcomes(totals: Records, flags: Records, labels: Ints) -> None:
    outcomes = (2 * (flags == FLAGGED) + labels)[flags != NO_FLAG]
    totals["flag_outcomes"] += np.bincount(outcomes, minlength=4).reshape(2, 2)


def check_flag_options(options: ModelOptions, multiclass: bool) -> None:
    threshold, rate = options.threshold, options.flag_rate
    if threshold is not None and rate is not None:
        raise BadUsage("--threshold and --flag-rate both decide what is flagged. Give one of them.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise BadUsage(f"--threshold must be a probability, 0 to 1, not {threshold}")
    if rate is not None and not _LOWEST_RATE <= rate < 1:
        raise BadUsage(f"--flag-rate must be at least 0.0001% and below 100%, not {rate * 100:g}%")
    if options.flagging and multiclass:
        flag = "--threshold" if rate is None else "--flag-rate"
        cause = "--multiclass" if options.multiclass else "more than two --classes"
        raise BadUsage(
            f"{flag} flags the positive one of two classes, so it cannot go with {cause}"
        )


class TopShare(NamedTuple):
    """Picks the highest `rate` of a stream of scores."""

    quantile: Records
    top: Table

    @classmethod
    def of(cls, rate: float) -> "TopShare":
        share = cls(allocated(_QUANTILE, 1), Table.of(_TOP_SCORE, _TOP_SCORES))
        share.quantile["rate"] = rate
        return share

    @property
    def rate(self) -> float:
        return float(self.quantile["rate"][0])

    def pick(self, scores: Floats, follow_from: int) -> Flags:
        """Whether each is picked. Those from `follow_from` on join the stream."""
        picked = np.empty(len(scores), np.bool_)
        _pick(self, np.ascontiguousarray(scores), follow_from, picked)
        return picked

    @compiled
    def _follow(self, quantile: Any, score: float, picked: bool) -> None:
        quantile.seen += 1
        quantile.credit = min(quantile.credit + quantile.rate - picked, FLAGS_PER_WINDOW)
        window = FLAGS_PER_WINDOW / quantile.rate
        if quantile.seen - quantile.start >= window * (1 + 1 / _EXPIRIES_PER_WINDOW):
            self._expire(quantile, quantile.seen - int(window))
        self._insert(quantile, score)

        earned = quantile.rate * (quantile.seen - quantile.start)
        extra = min(_RANKS_PER_CREDIT * quantile.credit, earned)  # At most twice the rate.
        rank = min(int(earned + extra), _LOWEST_RANK, quantile.size)
        quantile.score = self.top.rows[rank - 1].score if rank > 0 else math.inf

    @compiled
    def _expire(self, quantile: Any, start: int) -> None:
        kept = 0
        for entry in self.top.rows[: quantile.size]:
            if entry.number > start:
                self.top.put(kept, entry)
                kept += 1
        if quantile.size == _TOP_SCORES and kept < _LOWEST_RANK:
            # The scores have fallen, and too few of the new ones were kept to find their quantile.
            kept, start = 0, quantile.seen - 1
        quantile.size, quantile.start = kept, start

    @compiled
    def _insert(self, quantile: Any, score: float) -> None:
        top = self.top.rows
        if quantile.size < _TOP_SCORES:
            quantile.size += 1
        elif score <= top[_TOP_SCORES - 1].score:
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
        picked[i] = score > quantile.score or (score == quantile.score and quantile.credit >= 0)
        if i >= follow_from:
            share._follow(quantile, score, picked[i])
