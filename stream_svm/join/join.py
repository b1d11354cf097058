"""Joins labels to their examples by id, whichever is read first."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.join import rules
from stream_svm.join.delays import Delays
from stream_svm.join.keys import keys_of
from stream_svm.join.rows import (
    CLASS_SCORE,
    ROW,
    Rows,
    concatenated,
    feature_starts,
    follow_settings,
    is_alive,
    saved_in,
)
from stream_svm.join.rules import EXAMPLE_OUTCOMES, LABEL_OUTCOMES, Arrivals, Desk, Settings
from stream_svm.join.waiting import Waiting
from stream_svm.limits import LONGEST_WAIT_MS, NO_TIME
from stream_svm.model.batches import SAVED, UNLABELLED, Examples, LateLabels, Scores
from stream_svm.model.storage.index import ABSENT, Index
from stream_svm.model.storage.table import allocated, opaque
from stream_svm.options import LabelWait, ModelOptions

_NO_LIMIT = 2**60
_WINDOWS = np.geomspace(16, 16_384, 21).astype(np.int64)
"""The numbers of old rows that are fetched for a batch. The last bounds a burst of expiries."""


class Steps(NamedTuple):
    """What the model is to do next, in order."""

    examples: Examples
    times: Ints
    events: Ints
    """For each step, the event that it scores, or ABSENT."""
    keys: NDArray[np.uint64]
    """For each step, the first word of its example's key, or 0 if that does not wait."""


class _Round(NamedTuple):
    """What `keep` needs to know about the steps that were last handed out."""

    desk: Desk
    numbers: Ints
    before: Records
    """The fetched rows, as they were."""
    sources: Ints
    """[row of the desk]: its row of `LateLabels.saved`, or ABSENT."""
    multiclass: bool


class Join:
    """Turns events into steps, and stores the rows that must wait. The caller runs the model."""

    def __init__(
        self, waiting: Waiting, label_wait: LabelWait, labels_lost_before: int, counts: Counter[str]
    ) -> None:
        self._waiting, self._counts, self.delays = waiting, counts, Delays(counts)
        wait, most = min(label_wait.wait_ms, LONGEST_WAIT_MS), label_wait.max_pending or _NO_LIMIT
        self._settings = Settings(wait, UNLABELLED, labels_lost_before, min(most, _NO_LIMIT), -1)

    def steps(
        self, events: Arrivals, data: bytes, readings: Ints, assumed: int, options: ModelOptions
    ) -> Iterator[Steps]:
        """Run each `Steps` and pass its results to `keep`, before asking for the next."""
        settings = self._settings._replace(assumed=assumed)
        return self._steps(events, data, np.append(readings, NO_TIME), settings, options)

    def steps_of_silence(
        self, milliseconds: int, assumed: int, options: ModelOptions
    ) -> Iterator[Steps]:
        clock = self._waiting.clock
        clock.silence_ms += milliseconds
        settings = self._settings._replace(assumed=assumed, silence=clock.silence_ms)
        (keys, flags), ints = keys_of([]), np.zeros(0, np.int64)
        nothing = Arrivals(keys, flags, flags, ints, ints, ints, ints, np.zeros(0), ints)
        readings = np.array([clock.reading + clock.silence_ms])
        return self._steps(nothing, b"", readings, settings, options)

    def _steps(
        self, events: Arrivals, data: bytes, clock: Ints, settings: Settings, options: ModelOptions
    ) -> Iterator[Steps]:
        done, window = 0, self._likely_window(int(clock.max()), settings)
        while done < len(clock):
            desk, numbers = self._fetch(events.keys[done:], window, settings, options)
            before = opaque(desk.rows[: len(numbers)]).copy().view(ROW)
            done, window = rules.decide(desk, events, clock, done), int(_WINDOWS[-1])
            steps, sources = self._with_features(desk, numbers, events, data)
            self._round = _Round(desk, numbers, before, sources, options.multiclass)
            yield steps

    def _likely_window(self, clock: int, settings: Settings) -> int:
        """How many of the oldest rows it takes to reach one that is not due."""
        marks = self._waiting.marks
        sizes = _WINDOWS[: _WINDOWS.searchsorted(marks.rows)]
        rows = self._waiting.store.read(marks.oldest + sizes - 1)
        not_due = is_alive(rows) & (rows["time"] >= clock - _waits(rows, settings))
        return int(_WINDOWS[np.append(not_due, True).argmax().clip(max=len(_WINDOWS) - 1)])

    def _fetch(
        self, keys: Records, window: int, settings: Settings, options: ModelOptions
    ) -> tuple[Desk, Ints]:
        """Copies the oldest rows and these keys' rows to a `Desk`. Also returns their numbers."""
        waiting, marks = self._waiting, self._waiting.marks
        found = waiting.store.find(keys)
        found, stop = np.unique(found[found != ABSENT]), min(marks.oldest + window, marks.end)
        numbers = np.r_[marks.oldest : stop, found[found >= stop]]
        waiting.finish_searches(numbers, options)
        rows = np.zeros(len(numbers) + len(keys) + 2, ROW)
        opaque(rows)[: len(numbers)] = opaque(waiting.store.read(numbers))
        follow_settings(rows[: len(numbers)], settings.wait, settings.assumed)
        tally = allocated(rules.TALLY, 1)
        tally["end"], tally["pending"] = len(numbers), marks.pending
        desk = Desk(
            rows=rows,
            window=len(rows) if stop == marks.end else stop - marks.oldest,
            by_key=Index.of(rows, numbers.searchsorted(found)),
            dirty=np.zeros(len(rows), np.bool_),
            steps=np.empty(len(rows) + rules.STEPS_PER_EVENT * len(keys), rules.STEP),
            delays=np.empty(len(keys), np.int64),
            tally=tally,
            settings=settings,
        )
        return desk, numbers

    def _with_features(
        self, desk: Desk, numbers: Ints, events: Arrivals, data: bytes
    ) -> tuple[Steps, Ints]:
        steps = desk.steps[: desk.tally["steps"][0]]
        at, scored = steps["row"], (steps["event"] != ABSENT).nonzero()[0]
        is_used = np.zeros(len(desk.rows) + 1, np.bool_)
        is_used[at] = True
        older = is_used[: len(numbers)].nonzero()[0]
        # The last entry of these takes the writes for ABSENT.
        row_sources = np.full(len(desk.rows) + 1, ABSENT)
        row_sources[older], row_sources[at[scored]] = len(steps) + np.arange(len(older)), scored
        sources = row_sources[at]
        sources[scored] = scored

        rows, payloads = desk.rows.take(older), self._waiting.store.payloads(numbers[older])
        starts = np.r_[np.zeros(len(steps), np.int64), len(data) + feature_starts(rows, payloads)]
        starts[scored] = events.starts[steps["event"][scored]]
        saved = np.zeros(len(steps) + len(older), SAVED)
        opaque(saved)[len(steps) :] = opaque(saved_in(rows))
        actions, dates, assumed = (
            steps["action"].copy(),
            steps["date"].copy(),
            desk.settings.assumed,
        )
        late = LateLabels(actions, sources, dates, saved, _class_scores(rows, payloads), assumed)
        data = b"".join([data, payloads.data.data])
        examples = Examples(data, starts[sources], steps["label"], steps["weight"], late, True)
        keys = desk.rows["key"][at] * (at != ABSENT)
        return Steps(examples, steps["time"], steps["event"], keys), row_sources

    def keep(self, examples: Examples, scores: Scores) -> None:
        """Stores the steps' results. A new row keeps its prediction and its scored features."""
        desk, numbers, before, sources, multiclass = self._round
        waiting, late = self._waiting, examples.late
        assert late
        tally, rows, fetched = desk.tally[0], desk.rows, len(numbers)
        used = (sources[: tally.end] != ABSENT).nonzero()[0]
        opaque(saved_in(rows))[used] = opaque(late.saved)[sources[used]]
        changed = tally.head + desk.dirty[tally.head : fetched].nonzero()[0]
        waiting.update(numbers[changed], before.take(changed), rows.take(changed))

        new, steps = rows[fetched : tally.end], sources[fetched : tally.end]
        waiting.add(Rows(new, _payloads(new, steps, examples, scores, multiclass)))
        waiting.expire(concatenated([before[: tally.head], rows[fetched : tally.head]]))
        self._counts.update({k: int(tally[k]) for k in LABEL_OUTCOMES + EXAMPLE_OUTCOMES})
        self.delays.watch(desk.delays[: tally.delays], new, rows[: tally.head])


def _waits(rows: Records, settings: Settings) -> Ints:
    return np.where(rows["wait"], rows["wait"], settings.wait)


def _class_scores(rows: Records, payloads: ByteStrings) -> Floats:
    """Each row's saved score for each class. It is 0 for a class that appeared later."""
    known = np.arange(rows["scores"].max(initial=0)) < rows["scores"][:, None]
    sizes = rows["scores"].astype(np.int64) * CLASS_SCORE.itemsize
    scores = np.zeros(known.shape)
    if known.size:
        heads = ByteStrings.gathered([ByteStrings(payloads.data, payloads.starts, sizes)])
        scores[known] = heads.data.view(CLASS_SCORE)
    return scores


def _payloads(
    new: Records, steps: Ints, examples: Examples, scores: Scores, multiclass: bool
) -> ByteStrings:
    """`steps` are those that scored the rows. A binary model's one score is in its SAVED record."""
    kept, data, outputs = is_alive(new) & (steps != ABSENT), examples.data, scores.class_scores
    starts, sizes = np.zeros((2, len(new)), np.int64)
    starts[kept] = examples.starts[steps[kept]]
    sizes[kept] = scores.ends[steps[kept]] - starts[kept]
    if outputs.shape[1] == 1 and not multiclass:
        return ByteStrings(data, starts, sizes)
    new["scores"], width = kept * outputs.shape[1], outputs.shape[1] * CLASS_SCORE.itemsize
    starts, sizes = np.c_[len(data) + steps * width, starts], np.c_[kept * width, sizes]
    pieces = ByteStrings(data + outputs.tobytes(), starts.ravel(), sizes.ravel())
    joined = ByteStrings.gathered([pieces])
    return ByteStrings(joined.data, joined.starts[::2].copy(), sizes.sum(axis=1))
