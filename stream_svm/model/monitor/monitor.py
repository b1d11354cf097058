"""A second pass over each batch that the learner has scored."""

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Ints
from stream_svm.model.batches import COUNT, FLAGGED, NOT_FLAGGED, SCORE, Batch, Examples, Labelled
from stream_svm.model.monitor.calibration import CALIBRATION, calibrate, expect, lowest_score
from stream_svm.model.monitor.drift import DriftDetector
from stream_svm.model.monitor.flags import (
    FLAG_TOTALS,
    Flagging,
    TopShare,
    check_flag_options,
    count_outcomes,
)
from stream_svm.model.monitor.losses import Losses
from stream_svm.model.monitor.ranking import Histogram
from stream_svm.model.storage.sections import Arrays
from stream_svm.model.storage.table import Stored, Table, allocated
from stream_svm.model.svm.class_counts import ClassCounts
from stream_svm.options import ModelOptions


class Monitor:
    """It turns scores into probabilities and flags, and counts how they turn out."""

    def __init__(self, options: ModelOptions, multiclass: bool) -> None:
        self._multiclass = multiclass
        self.calibration, self._top_share = allocated(CALIBRATION, 1), TopShare.of(0.0)
        self.clear_totals()
        self.configure(options)

    def configure(self, options: ModelOptions) -> None:
        check_flag_options(options, self._multiclass)
        self._options = options
        if self._top_share.rate != (options.flag_rate or 0.0):
            self._top_share = TopShare.of(options.flag_rate or 0.0)

    def clear_totals(self) -> None:
        self.losses, self.histogram, self._drift = Losses(), Histogram(), DriftDetector()
        self._flag_totals = allocated(FLAG_TOTALS, 1)

    def rewind(self, older: "Monitor") -> None:
        """Go with an older model's weights: take its calibration, and forget recent scores."""
        self.calibration, self._top_share = older.calibration, TopShare.of(self._top_share.rate)

    def start_at(self, label: int) -> None:
        expect(self.calibration, 1 if self._multiclass else label)

    def decide(self, batch: Batch, informed_from: int, examples: Examples) -> None:
        """Give each new prediction its probability and its flag.

        Before the step `informed_from` the model had no evidence, so those scores rank nothing.
        """
        calibrate(self.calibration, batch, self._multiclass)
        if not self._options.flagging:
            return
        new = (batch.actions & SCORE).nonzero()[0]
        if self._options.threshold is not None:
            flagged: Flags = batch.saved["probability"][new] >= self._options.threshold
            flagged &= new >= (informed_from if examples.late else 0)
        else:
            follow_from = int(new.searchsorted(informed_from)) if examples.from_stream else len(new)
            flagged = self._top_share.pick(batch.saved["lead"][new], follow_from)
        batch.saved["flag"][new] = np.where(flagged, FLAGGED, NOT_FLAGGED)
        self._flag_totals["flagged"] += np.count_nonzero(flagged) * examples.from_stream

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
            count_outcomes(self._flag_totals, saved["flag"], batch.labels[rows])
        if len(tenants.rows):
            _count_by_tenant(tenants, batch.tenants[rows], margins)

    def flagging(self) -> Flagging | None:
        if self._options.threshold is not None:
            threshold = lowest_score(self.calibration[0], self._options.threshold)
            return Flagging.of(self._flag_totals, threshold)
        threshold = float(self._top_share.quantile["score"][0])
        return Flagging.of(self._flag_totals, threshold) if self._options.flagging else None

    @property
    def stored(self) -> Stored:
        return Stored(
            calibration=self.calibration,
            quantile=self._top_share.quantile,
            top_scores=self._top_share.top,
            flag_totals=self._flag_totals,
            totals=self.losses.sums,
            histogram=self.histogram.summary,
            bins=self.histogram.bins,
            drift=self._drift.counts,
            blocks=self._drift.blocks,
        )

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
