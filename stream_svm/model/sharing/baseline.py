"""The baseline: a learner as it would be without this shard's unpublished learning.

The learner less its baseline is the next update for the other shards.
"""

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.model.encoding.vocabulary import TENANT
from stream_svm.model.learner.learner import Learner
from stream_svm.model.learner.loop import StepCounts
from stream_svm.model.sharing.update import NOTHING, TENANT_COUNTS, Update
from stream_svm.model.storage.table import resized
from stream_svm.model.svm.ensemble import Ensemble
from stream_svm.model.svm.multiclass import MulticlassWeights
from stream_svm.model.svm.weights import BIAS_ROW, V


def sums_of(learner: Learner) -> Records:
    """[cell, V or U, learner], for either kind of learner."""
    sums = learner.svm.w.sums
    return sums.reshape(len(sums), 2, -1)


class Baseline:
    """Make one when the learner holds nothing unpublished, and anew if it is overwritten."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.evidence = learner, 0.0
        """The examples in this shard's last update, and in those merged since."""
        self.progress = learner.progress.copy()
        self.class_counts, self.counts, self.squares, self.values, self.outputs, self.tenants = (
            array.copy() for array in self._followed()
        )
        self._rows = learner.vocabulary.rows
        """Rows from here on are this shard's own, and go out even if they took no step."""
        by_row = np.zeros(learner.capacity.rows, np.float32)
        learner.step_counts = StepCounts(by_row, np.zeros_like(learner.step_counts.sizes))

    def _followed(self) -> tuple[Records, ...]:
        """Class counts; each row's count of values, and G; each cell's v and output; tenants."""
        learner, svm, none = self.learner, self.learner.svm, np.zeros(0, np.float32)
        return (
            svm.classes.counts,
            learner.scaler.moments.rows["count"] if learner.scaler else none,
            svm.squared_gradients.rows if isinstance(svm, Ensemble) else none,
            sums_of(learner)[:, V],
            svm.w.links["output"] if isinstance(svm.w, MulticlassWeights) else none,
            learner.tenants.totals.rows,
        )

    def catch_up(self) -> None:
        """Grow as the learner has, and count its new rows as this shard's."""
        own = self.class_counts, self.counts, self.squares, self.values, self.outputs, self.tenants
        self.class_counts, self.counts, self.squares, self.values, self.outputs, self.tenants = (
            array if len(array) == len(followed) else resized(array, len(followed))
            for array, followed in zip(own, self._followed(), strict=True)
        )
        self.learner.step_counts.by_row[self.learner.vocabulary.named(self._rows)] += 1
        self.skip_new_rows()

    def skip_new_rows(self) -> None:
        self._rows = self.learner.vocabulary.rows

    def take_update(self, calibration: Records) -> Update | None:
        """The learner less the baseline, which then equals it. None if nothing has been learned."""
        self.catch_up()
        learner, progress = self.learner, self.learner.progress.copy()
        for field in "step", "clock":
            progress[field] -= self.progress[field]
        self.evidence = float(progress["clock"][0])
        if not (progress["step"][0] or progress["clock"][0]):
            return None
        named, shared = self._changed_rows()
        rows, (by_row, sizes) = np.r_[BIAS_ROW, named, shared], learner.step_counts
        entries = learner.vocabulary.entries.rows.take(named)
        update = NOTHING._replace(
            progress=progress,
            class_counts=learner.svm.classes.counts - self.class_counts,
            calibration=calibration,
            names=learner.vocabulary.copy_names(entries),
            entries=entries,
            shared=shared - learner.vocabulary.shared.start,
            step_counts=by_row[rows],
            step_sizes=sizes[0] / max(by_row[BIAS_ROW], 1),
            **self._take_weights(rows),
            **self._take_statistics(rows),
            **self._take_tenants(named, entries),
        )
        self.progress[:], self.class_counts[:] = learner.progress, learner.svm.classes.counts
        by_row[rows] = sizes[:] = 0
        return update

    def _changed_rows(self) -> tuple[Ints, Ints]:
        """The named and the shared rows that this shard has changed, without the bias."""
        learner = self.learner
        changed = learner.step_counts.by_row > 0
        if learner.scaler:
            rows = learner.scaler.moments.stored_rows(whole=False)
            changed[rows] |= learner.scaler.moments.rows["count"][rows] > self.counts[rows]
        rows, totals = learner.tenants.totals.stored_rows(whole=False), learner.tenants.totals.rows
        changed[rows] |= totals["examples"][rows] > self.tenants["examples"][rows]
        rows, shared = changed[1:].nonzero()[0] + 1, learner.vocabulary.shared
        is_shared = (shared.start <= rows) & (rows < shared.stop)
        return rows[~is_shared], rows[is_shared]

    def _take_weights(self, rows: Ints) -> dict[str, Records]:
        cells, parts = self.learner.svm.w.cells_of(rows), {}
        values = sums_of(self.learner)[cells.numbers, V]
        known = self.values.take(cells.numbers, axis=0)
        if len(self.outputs):  # A cell that has gone to another output started from zero.
            known[(self.outputs[cells.numbers] != cells.outputs) & (cells.places != 0)] = 0
            self.outputs[cells.numbers] = cells.outputs
            parts = {"places": cells.places.astype(np.uint32), "outputs": cells.outputs}
        self.values[cells.numbers] = values
        return parts | {"values": values, "changes": values - known}

    def _take_statistics(self, rows: Ints) -> dict[str, Records]:
        svm, scaler = self.learner.svm, self.learner.scaler
        if not (isinstance(svm, Ensemble) and scaler):
            return {}
        counts = scaler.moments.rows["count"][rows] - self.counts[rows]
        measured, squares = np.flatnonzero(counts), svm.squared_gradients.rows[rows]
        moments = scaler.moments.rows.take(rows[measured])
        self.counts[rows[measured]], moments["count"] = moments["count"], counts[measured]
        parts = {"squared_gradients": squares - self.squares[rows], "ensemble": svm.state}
        self.squares[rows] = squares
        return parts | {"measured": measured, "moments": moments}

    def _take_tenants(self, named: Ints, entries: Records) -> dict[str, Records]:
        tenants = self.learner.tenants
        if not len(tenants.field):
            return {}
        rows = named[entries["kind"] == TENANT]
        counts = tenants.totals.rows[rows]
        for field in TENANT_COUNTS:
            counts[field] -= self.tenants[field][rows]
        self.tenants[rows] = tenants.totals.rows[rows]
        owners = np.searchsorted(np.r_[BIAS_ROW, named], tenants.owners.rows[named])
        return {"tenants": counts, "owners": owners}
