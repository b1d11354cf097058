"""Which predictions are flagged: those above `--threshold`, and the top `--flag-rate` of traffic.

With `--flag-by`, both go by the expected amount: the probability times that field.
"""

import math

import numpy as np
from msgspec import Struct

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.errors import BadUsage
from stream_svm.features.search import NumberField
from stream_svm.features.walk import deciding_path, readings_of
from stream_svm.model.batches import FLAGGED, NO_FLAG, NOT_FLAGGED, Batch, Examples
from stream_svm.model.monitor.calibration import lowest_score
from stream_svm.model.monitor.top_share import NEVER, TopShare, check_rate
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Stored, allocated
from stream_svm.options import ModelOptions

FLAGS_PER_WINDOW = 128
LARGEST_AMOUNT = 1e15
_TOTALS = record(flagged=0, flag_outcomes=np.zeros((2, 2), np.int64))  # [flagged, label]


class Flagging(Struct, frozen=True):
    """The flags that were published, and how they turned out. The counts only rise."""

    threshold: float | None
    """The score in force, or the expected amount. None while none would be flagged, or all."""
    flagged: int
    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int
    precision: float | None
    recall: float | None
    caught_amount: float = 0.0
    missed_amount: float = 0.0
    """With `--flag-by`: its sums over the positives that were flagged, and over the others."""
    amount_recall: float | None = None

    @classmethod
    def of(cls, totals: Records, amounts: Floats, threshold: float) -> "Flagging":
        (passed, missed), (false, true) = totals["flag_outcomes"][0].tolist()
        lost, caught = amounts.tolist() or (0.0, 0.0)
        return cls(
            threshold=threshold if math.isfinite(threshold) else None,
            flagged=int(totals["flagged"][0]),
            true_positives=true,
            false_positives=false,
            true_negatives=passed,
            false_negatives=missed,
            precision=true / (true + false) if true + false else None,
            recall=true / (true + missed) if true + missed else None,
            caught_amount=caught,
            missed_amount=lost,
            amount_recall=caught / (caught + lost) if caught + lost else None,
        )


class Flagger:
    """Decides the flags, and counts how they turn out."""

    def __init__(self) -> None:
        self._options = ModelOptions()
        self._field: NumberField | None = None
        self._share = TopShare.of(0.0, FLAGS_PER_WINDOW)
        self.clear_totals()

    def configure(self, options: ModelOptions, multiclass: bool) -> None:
        if options == self._options:
            return
        _check(options, multiclass)
        old, self._options = self._options, options
        self._field = NumberField.of(options.flag_by, options) if options.flag_by else None
        if (old.flag_rate, old.flag_by) != (options.flag_rate, options.flag_by):
            self._share = TopShare.of(options.flag_rate or 0.0, FLAGS_PER_WINDOW)
        if old.flag_by != options.flag_by:
            self._clear_amounts()

    def clear_totals(self) -> None:
        self._totals = allocated(_TOTALS, 1)
        self._clear_amounts()

    def _clear_amounts(self) -> None:
        self._amounts = np.zeros(2 if self._field else 0)  # [flagged]

    def forget_scores(self) -> None:
        self._share = self._share.emptied()

    def lowest_score_among(self, count: int) -> float:
        """No lower score is flagged among the next `count`. -inf if flags go by probability."""
        by_score = self._share.rate and self._options.threshold is None and not self._field
        return self._share.lowest_pick_among(count) if by_score else -math.inf

    def decide(self, batch: Batch, new: Ints, informed_from: int, examples: Examples) -> None:
        """Before the step `informed_from` the model had no evidence, so its scores rank nothing."""
        threshold, flagged = self._options.threshold, np.zeros(len(new), np.bool_)
        risks, ranks = batch.saved["probability"][new], batch.saved["lead"][new]
        if self._field:
            amounts = self._amounts_of(batch, new)
            risks = ranks = np.where(amounts > 0, risks * amounts, NEVER)
        if threshold is not None:
            first = informed_from if examples.late or self._field else 0
            flagged |= (risks >= threshold) & (new >= first)
        if self._share.rate:
            follow_from = int(new.searchsorted(informed_from)) if examples.from_stream else len(new)
            flagged |= self._share.pick(ranks, follow_from)
        batch.saved["flag"][new] = np.where(flagged, FLAGGED, NOT_FLAGGED)
        self._totals["flagged"] += np.count_nonzero(flagged) * examples.from_stream

    def count(self, batch: Batch, rows: Ints, flags: Records) -> None:
        """Judge the `flags` that were published for these steps' examples."""
        rows, flagged = rows[flags != NO_FLAG], flags[flags != NO_FLAG] == FLAGGED
        labels = batch.labels[rows]
        outcomes = np.bincount(2 * flagged + labels, minlength=4)
        self._totals["flag_outcomes"] += outcomes.reshape(2, 2)
        if self._field:  # One at a time, so that the rounding is the same for any batches.
            amounts = self._amounts_of(batch, rows[labels == 1])
            np.add.at(self._amounts, flagged[labels == 1].astype(np.int64), amounts)

    def _amounts_of(self, batch: Batch, rows: Ints) -> Floats:
        """A negative amount counts by its size, and a missing one as 0."""
        assert self._field
        return np.minimum(np.abs(self._field.read(batch.data, batch.starts[rows])), LARGEST_AMOUNT)

    def report(self, calibration: Records) -> Flagging | None:
        lowest, threshold = self._share.threshold, self._options.threshold
        if threshold is not None:
            fixed = threshold if self._field else lowest_score(calibration[0], threshold)
            lowest = min(lowest, fixed)
        return Flagging.of(self._totals, self._amounts, lowest) if self._options.flagging else None

    @property
    def stored(self) -> Stored:
        return Stored(
            quantile=self._share.quantile,
            top_scores=self._share.top,
            flag_totals=self._totals,
            flag_amounts=self._amounts,
        )


def _check(options: ModelOptions, multiclass: bool) -> None:
    threshold, rate, field = options.threshold, options.flag_rate, options.flag_by
    check_rate("--flag-rate", rate)
    if field and not options.flagging:
        raise BadUsage("--flag-by needs --flag-rate or --threshold, to say how much to flag")
    readings = readings_of(options)
    if (path := deciding_path(field, readings)) and readings[path] != "numeric":
        named = (each for each in ("entity", "datetime", "per") if path in getattr(options, each))
        option = next(named, readings[path])
        raise BadUsage(f"--flag-by needs a number in {field!r}, but --{option} names {path!r}")
    if threshold is not None and field and not 0 <= threshold < math.inf:
        raise BadUsage(f"--threshold must be an amount of {field!r}, 0 or more, not {threshold}")
    if threshold is not None and not field and not 0 <= threshold <= 1:
        raise BadUsage(f"--threshold must be a probability, 0 to 1, not {threshold}")
    if options.flagging and multiclass:
        flag = "--threshold" if rate is None else "--flag-rate"
        cause = "--multiclass" if options.multiclass else "more than two --classes"
        raise BadUsage(
            f"{flag} flags the positive one of two classes, so it cannot go with {cause}"
        )
