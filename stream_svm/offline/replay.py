"""The daemon's pipeline over a file, with no broker."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from stream_svm.errors import Fault
from stream_svm.files import ExampleFile, Rows
from stream_svm.join.clock import Clock
from stream_svm.join.folder import Folder
from stream_svm.join.store import Store
from stream_svm.join.waiting import Waiting
from stream_svm.limits import NO_TIME
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.model.batches import UNLABELLED
from stream_svm.offline.timestamps import Timestamps
from stream_svm.options import LabelWait
from stream_svm.pipeline.events import Events, decode
from stream_svm.pipeline.merge import Merge
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.pipeline.predictions import Predictions
from stream_svm.pipeline.timekeeper import WRONG_TIMES, Source
from stream_svm.pipeline.timeline import Timeline

_BATCH_ROWS = 2000


class Passes:
    """A file's rows, as often as they are asked for. They are streamed unless `hold` is set."""

    def __init__(self, file: ExampleFile, hold: bool, seed: int | None) -> None:
        self._file = file
        self._random = None if seed is None else np.random.default_rng(seed)
        self._held = _gather(file.batches()) if hold or self._random else None
        self.length = None if self._held is None else len(self._held.values)

    def in_order(self) -> Iterator[Rows]:
        if self._held is None:
            return self._file.batches()
        return _batches(self._held, list(range(len(self._held.values))))

    def next_epoch(self) -> Iterator[Rows]:
        if self._held is None or self._random is None:
            return self.in_order()
        return _batches(self._held, self._random.permutation(len(self._held.values)).tolist())


def _gather(batches: Iterable[Rows]) -> Rows:
    lines: list[int] = []
    whole = Rows(lines, [], {})
    for rows in batches:
        lines += rows.lines
        whole.values.extend(rows.values)
        whole.faults.update(rows.faults)
    return whole


def _batches(whole: Rows, order: list[int]) -> Iterator[Rows]:
    yield Rows([], [], whole.faults)
    for start in range(0, len(order), _BATCH_ROWS):
        chosen = order[start : start + _BATCH_ROWS]
        yield Rows([whole.lines[i] for i in chosen], [whole.values[i] for i in chosen], {})


class FileInput(NamedTuple):
    """One pass over a file, which stands for a topic with one partition."""

    decoder: Decoder
    batches: Iterable[Rows]


Rejects = dict[tuple[int, int], Fault]
"""By the number of the input, and the line."""


class Replay:
    def __init__(
        self,
        model: Model,
        label_wait: LabelWait | None,
        publish_from: int = NO_TIME,
        names: Sequence[str] = (),
        state_dir: Path | None = None,
    ) -> None:
        sources = [Source(name, is_file=True) for name in names]
        folder = Folder(state_dir / "replay", temporary=True) if state_dir else None
        self._store = Store(folder)
        self._pipeline = Pipeline(model, Waiting(self._store), label_wait, publish_from, sources)
        self._rejects: Rejects = {}
        self._rejected = 0
        self.usable_inputs: set[int] = set()
        """The numbers of the inputs that have had a usable row."""
        self.examples_have_ids = False

    @property
    def joined_a_label(self) -> bool:
        return any(
            self._pipeline.counts[outcome]
            for outcome in ("joined", "revised", "withdrawn", "repeated")
        )

    def run(self, inputs: Sequence[FileInput]) -> Iterator[Predictions]:
        self._pipeline.waiting.clock = Clock()  # Each pass starts at the files' first time again.
        for events in self._merged(inputs):
            predictions, faults = self._pipeline.process(events)
            self._pipeline.waiting.forget_changes()
            if self._store.freeze_if_due():
                self._store.spill()
            used = events.usable.copy()
            used[list(faults)] = False
            self.usable_inputs.update(np.bincount(events.topics[used]).nonzero()[0].tolist())
            if self._pipeline.label_wait and not self.examples_have_ids:
                ids = events.ids[used & events.has_features]
                self.examples_have_ids = any(id_ is not None for id_ in ids)
            for row, fault in faults.items():
                self._rejects[int(events.topics[row]), int(events.offsets[row])] = fault
            yield predictions

    def close(self) -> None:
        """Deletes what it has kept on disk."""
        self._store.close()

    def take_rejects(self, count: bool) -> Rejects:
        """The rows rejected since the last call. `count` adds them to the summary."""
        rejects, self._rejects = self._rejects, {}
        self._rejected += len(rejects) * count
        return rejects

    def count_labelled(self, inputs: Sequence[FileInput]) -> int:
        """The N of λ = 1/(C·N): the usable rows that have a label, or will get one by timeout."""
        wait, count = self._pipeline.label_wait, 0
        for events in self._merged(inputs):
            labels, usable, _ = self._pipeline.check(events)
            taught = events.has_features if wait and wait.on_timeout else labels != UNLABELLED
            count += int(taught[usable].sum())
        return count

    def _merged(self, inputs: Sequence[FileInput]) -> Iterator[Events]:
        wait, uses_time = self._pipeline.label_wait, self._pipeline.uses_time
        merge = Merge([Timeline()] * len(inputs), wait, uses_time, of_files=True)
        unread = {number: self._decoded(number, file) for number, file in enumerate(inputs)}
        while unread or not merge.empty:
            for number in [number for number in unread if merge.queues[number].starved]:
                if events := next(unread[number], None):
                    merge.queues[number].add(events)
                else:
                    del unread[number]
            merge.advance(behind=unread)
            while merge.ready:
                yield merge.take()

    def _decoded(self, number: int, file: FileInput) -> Iterator[Events]:
        timestamps = Timestamps()
        for rows in file.batches:
            self._rejects |= {(number, line): fault for line, fault in rows.faults.items()}
            if rows.values:
                events = decode(file.decoder, self._pipeline.model, rows.values)
                np.copyto(events.times, timestamps.of_next(events.times), where=events.usable)
                yield events.placed(number, events.partitions, np.array(rows.lines))

    def summary(self) -> dict[str, float | None]:
        """None stands for a figure with nothing to measure."""
        counts, report = self._pipeline.counts, self._pipeline.model.report()
        options, totals = self._pipeline.model.options, report.totals
        ranking = report.ranking["all"]
        sums = msgspec.structs.asdict(totals)
        del sums["hinge_loss"], sums["zero_one_loss"], sums["majority_errors"]  # Told as means.
        summary = {
            "examples": sums.pop("examples"),
            "predictions": counts["predictions"],
            "rejected": self._rejected,
            "skipped": counts["skipped"],
            "hinge_loss": totals.mean("hinge_loss"),
            "zero_one_loss": totals.mean("zero_one_loss"),
            "majority_error": totals.mean("majority_errors"),
            "auc": ranking.auc,
            "average_precision": ranking.average_precision,
            "log_loss": ranking.log_loss,
            **sums,
        }
        if flags := report.flags:
            summary |= {
                "flagged": flags.flagged,
                "flagged_precision": flags.precision,
                "flagged_recall": flags.recall,
            }
        if flags and options.flag_by:
            summary |= {
                "caught_amount": flags.caught_amount,
                "missed_amount": flags.missed_amount,
                "amount_recall": flags.amount_recall,
            }
        if options.review_rate:
            summary["reviews"] = counts["reviews"]
        if self._pipeline.uses_time:
            summary["wrong_times"] = sum(n for k, n in counts.items() if k.startswith(WRONG_TIMES))
        if self._pipeline.label_wait:
            waiting = self._pipeline.waiting
            summary |= {
                "pending": waiting.pending,
                "expired": counts["timeout"] + counts["overflow"] + counts["replaced"],
                "unmatched_labels": counts["unmatched"] + waiting.marks.early,
                "revised_labels": counts["revised"],
                "withdrawn": counts["withdrawn"],
                "repeated_labels": counts["repeated"],
            }
        return summary
