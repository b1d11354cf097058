"""The daemon's pipeline over a file, with no broker."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from stream_svm.errors import Fault
from stream_svm.files import ExampleFile, Rows
from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.model.batches import UNLABELLED
from stream_svm.options import LabelWait
from stream_svm.pipeline.checked import check
from stream_svm.pipeline.intake import take_in
from stream_svm.pipeline.join import Stamps
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.pipeline.predictions import Predictions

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


def count_labelled(batches: Iterable[Rows], decoder: Decoder, scratch: Model, late: bool) -> int:
    """The N of λ = 1/(C·N): the usable rows that have a label."""
    checked = (check(take_in(decoder, rows.values), scratch, late) for rows in batches)
    return sum(int((batch.labels[batch.usable] != UNLABELLED).sum()) for batch in checked)


class Replay:
    def __init__(self, model: Model, decoder: Decoder, label_wait: LabelWait | None) -> None:
        self._decoder, self._pipeline = decoder, Pipeline(model, Waiting(), label_wait)
        self._rejected = 0
        self.used_a_row = False

    def feed(self, rows: Rows, first_epoch: bool) -> tuple[Predictions, dict[int, Fault]]:
        """The predictions, and any new faults by line. Rows have no time, so none times out."""
        zeros = [0] * len(rows.values)
        intake = take_in(self._decoder, rows.values)
        predictions, faults = self._pipeline.process(intake, Stamps(zeros, zeros))
        self._pipeline.waiting.forget_changes()
        self.used_a_row |= len(rows.values) > len(faults) + intake.skipped
        if not first_epoch:
            return predictions, {}
        by_line = rows.faults | {rows.lines[row]: fault for row, fault in faults.items()}
        self._rejected += len(by_line)
        return predictions, by_line

    def summary(self) -> dict[str, float]:
        counts, totals = self._pipeline.counts, self._pipeline.model.report().totals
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
            **sums,
        }
        if self._pipeline.label_wait:
            waiting = self._pipeline.waiting
            summary |= {
                "pending": waiting.pending,
                "expired": counts["overflow"] + counts["replaced"],
                "unmatched_labels": counts["unmatched"] + len(waiting.labels),
                "repeated_labels": counts["repeated"],
            }
        return summary
