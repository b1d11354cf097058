"""A second pass over each batch that the learner has scored."""

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Ints
from stream_svm.model.batches import (
    COUNT,
    NO_REASONS,
    SCORE,
    Batch,
    Examples,
    Labelled,
    ReasonsWanted,
)
from stream_svm.model.monitor.calibration import CALIBRATION, OUTSTANDING, calibrate, expect
from stream_svm.model.monitor.drift import DriftDetector
from stream_svm.model.monitor.flags import Flagger, Flagging
from stream_svm.model.monitor.losses import Losses
from stream_svm.model.monitor.ranking import Histogram
from stream_svm.model.monitor.top_share import TopShare, check_rate
from stream_svm.model.storage.sections import Arrays
from stream_svm.model.storage.table import Stored, Table, allocated
from stream_svm.model.svm.class_counts import ClassCounts
from stream_svm.options import ModelOptions

REVIEWS_PER_WINDOW = 4
"""Far fewer than FLAGS_PER_WINDOW, because each review's label moves the scores that follow it."""
_SHORTEST_REVIEW_WINDOW = 200


class Monitor:
    """It turns scores into probabilities, flags and reviews, and counts how they turn out."""

    def __init__(self, options: ModelOptions, multiclass: bool) -> None:
        self._multiclass = multiclass
        self.calibration, self._flagger = allocated(CALIBRATION, 1), Flagger()
        self._outstanding = Table.of(OUTSTANDING, 1)
        self._nearest: TopShare | None = None
        self.clear_totals()
        self.configure(options)

    def configure(self, options: ModelOptions) -> None:
        check_rate("--review-rate", rate := options.review_rate)
        self._flagger.configure(options, self._multiclass)
        self._options = options
        if rate != (self._nearest and self._nearest.rate):
            picks = max(REVIEWS_PER_WINDOW, int((rate or 0.0) * _SHORTEST_REVIEW_WINDOW))
            self._nearest = TopShare.of(rate, picks) if rate else None

    def clear_totals(self) -> None:
        self.losses, self.histogram, self._drift = Losses(), Histogram(), DriftDetector()
        self._flagger.clear_totals()

    def rewind(self, older: "Monitor") -> None:
        """Go with an older model's weights: take its calibration, and forget recent scores."""
        self.calibration = older.calibration
        self._nearest = self._nearest.emptied() if self._nearest else None
        self._flagger.forget_scores()

    def start_at(self, label: int) -> None:
        expect(self.calibration, 1 if self._multiclass else label)

    def reasons_wanted(self, examples: Examples) -> ReasonsWanted:
        """For the next batch, before it is run."""
        if not self._options.reasons:
            return NO_REASONS
        lowest = self._flagger.lowest_score_among(int(np.count_nonzero(examples.actions & SCORE)))
        return ReasonsWanted(self._options.reasons, self._options.flagging, lowest)

    def decide(self, batch: Batch, informed_from: int, examples: Examples) -> None:
        """Give each new prediction its probability and its flag."""
        dates = examples.late.dates if examples.late else batch.starts[:0]
        calibrate(self.calibration, self._outstanding, batch, dates, self._multiclass)
        if self._options.flagging:
            new = (batch.actions & SCORE).nonzero()[0]
            self._flagger.decide(batch, new, informed_from, examples)

    def reviews(self, batch: Batch, from_stream: bool) -> Flags:
        """For each step, whether it scored an example that is among the nearest to the boundary."""
        reviews = np.zeros(len(batch.starts), np.bool_)
        if self._nearest:
            new = (batch.actions & SCORE).nonzero()[0]
            nearness = -np.abs(batch.saved["lead"][new])
            reviews[new] = self._nearest.pick(nearness, 0 if from_stream else len(new))
        return reviews

    def count(self, batch: Batch, classes: ClassCounts, tenants: Table) -> None:
        """Judge each label by its example's prediction. `classes` is from before the batch."""
        rows = (batch.actions & COUNT).nonzero()[0]
        if not len(rows):
            return
        before, saved = int(self.losses.sums["examples"][0]), batch.saved.take(batch.sources[rows])
        margins = self.losses.count(batch, classes)[rows]
        if events := self._drift.update(margins <= 0, before):
            self.losses.sums["drift_events"] += events
        if not self._multiclass:
            self.histogram.count(Labelled(batch.labels[rows], saved))
        if saved["flag"].any():
            self._flagger.count(batch, rows, saved["flag"])
        if len(tenants.rows):
            _count_by_tenant(tenants, batch.tenants[rows], margins)

    def flagging(self) -> Flagging | None:
        return self._flagger.report(self.calibration)

    @property
    def stored(self) -> Stored:
        stored = Stored(
            calibration=self.calibration,
            outstanding=self._outstanding,
            **self._flagger.stored,
            totals=self.losses.sums,
            histogram=self.histogram.summary,
            bins=self.histogram.bins,
            drift=self._drift.counts,
            blocks=self._drift.blocks,
        )
        if self._nearest:
            stored.update(review_quantile=self._nearest.quantile, review_scores=self._nearest.top)
        return stored

    def load(self, arrays: Arrays) -> None:
        self.stored.load(arrays)
        self.histogram.by_key = self._drift.adwin = None


def _count_by_tenant(totals: Table, tenants: Ints, margins: Floats) -> None:
    rows, places = np.unique(tenants[tenants != 0], return_inverse=True)
    sums, margins = totals.rows[rows], margins[tenants != 0]
    np.add.at(sums["examples"], places, 1)
    np.add.at(sums["zero_one_loss"], places, margins <= 0)
    np.add.at(sums["hinge_loss"], places, np.maximum(0.0, 1.0 - margins))
    totals.put(rows, sums)
