"""Merges partitions by believed time, so that a backlog is read in the order in which it happened.

The next event is always the earliest of the partitions' first events, and of the lowest partition
if they tie. The order and the believed times depend on the records alone. They do not depend on
where a fetch ended, nor on a restart from the stored offsets and `Timeline`s.
"""

from collections import deque
from collections.abc import Collection, Sequence

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.join.clock import present_ms
from stream_svm.limits import NO_TIME
from stream_svm.options import LabelWait
from stream_svm.pipeline import timeline
from stream_svm.pipeline.events import Events, concatenate
from stream_svm.pipeline.timeline import BELIEVED, TIMELINE, TURN, Context, Timeline

BATCH_BYTES = 1_600_000
"""Large enough that a batch's fixed cost is small, and short beside the commit interval."""
BATCH_EVENTS = 8000
_NOTHING: Ints = np.zeros(0, np.int64)


class Queue:
    """One partition's events that have been fetched and have yet to be merged."""

    def __init__(self, start: Timeline) -> None:
        self.size = 0
        """In bytes."""
        self.merged = self.judged = start
        """The timeline after the last event that was merged, and after the last one judged."""
        self.verdicts: Ints = np.zeros((0, timeline.VERDICT_WIDTH), np.int64)
        """For the first events. The rest wait for the records after them."""
        self.turns = _NOTHING
        """The time that each judged event sorts by. It never falls."""
        self.stepped_back = False
        """Whether the next event to judge is far in the past, and the partition stays there."""
        self._times = self._sizes = _NOTHING
        """Of the events that have yet to be judged."""
        self._parts: deque[Events] = deque()

    @property
    def starved(self) -> bool:
        """Whether more events are needed to tell the first one's turn."""
        if len(self.turns):
            return False
        has_window = self.unjudged > timeline.WINDOW or self.size > 2 * timeline.WINDOW_BYTES
        return not (self.stepped_back and has_window)

    def add(self, events: Events) -> None:
        self._parts.append(events)
        self.size += int(events.sizes.sum())
        self._times = np.concatenate([self._times, events.times])
        self._sizes = np.concatenate([self._sizes, events.sizes])

    @property
    def unjudged(self) -> int:
        return len(self._times)

    def judge(self, context: Context) -> int:
        """Judges as many events as it can, and returns how many."""
        new = np.empty((self.unjudged, timeline.VERDICT_WIDTH), np.int64)
        count, self.stepped_back = timeline.judge(
            self.judged, self._times, self._sizes.cumsum(), context, new
        )
        if count:
            self.judged = Timeline(*new[count - 1, TIMELINE].tolist())
            self._times, self._sizes = self._times[count:], self._sizes[count:]
            self.verdicts = np.concatenate([self.verdicts, new[:count]])
            self.turns = np.maximum.accumulate(self.verdicts[:, TURN])
        return count

    def remove(self, count: int) -> list[Events]:
        """The first events, which must have been judged."""
        self.verdicts, self.turns = self.verdicts[count:], self.turns[count:]
        removed = []
        while count:
            part = self._parts.popleft()
            if count < part.length:
                self._parts.appendleft(part.cut(count, part.length))
                part = part.cut(0, count)
            removed.append(part)
            count -= part.length
            self.size -= int(part.sizes.sum())
        return removed

    def remove_all(self) -> list[Events]:
        removed, self._parts = list(self._parts), deque()
        self.size, self._times, self._sizes = 0, _NOTHING, _NOTHING
        return removed


class Merge:
    """Add events to the `queues`, call `advance`, and `take` batches while it is `ready`.

    Without `uses_time`, nothing after the merge reads times, and a lone partition is not judged.
    """

    def __init__(
        self,
        timelines: Sequence[Timeline],
        label_wait: LabelWait | None = None,
        uses_time: bool = True,
        of_files: bool = False,
    ) -> None:
        self.queues = list(map(Queue, timelines))
        self.judges = uses_time or len(timelines) > 1
        self._tolerance, self._of_files = timeline.tolerance(label_wait), of_files
        self._batches: deque[tuple[Events, Ints | slice]] = deque()
        self._given: list[tuple[Queue, Ints]] = []
        """The queues that the batches came from, each with its events' verdicts."""
        self._order: Ints | None = None
        self._taken = 0

    @property
    def ready(self) -> bool:
        return bool(self._batches)

    @property
    def empty(self) -> bool:
        return not (self._batches or any(queue.size for queue in self.queues))

    def take(self) -> Events:
        events, rows = self._batches.popleft()
        batch = events.cut(rows.start, rows.stop) if isinstance(rows, slice) else events.take(rows)
        self._taken += batch.length
        return batch

    def timelines(self) -> list[Timeline]:
        """Each partition's, as of the last event taken."""
        self._note_taken()
        return [queue.merged for queue in self.queues]

    def _note_taken(self) -> None:
        counts = [len(verdicts) for _, verdicts in self._given]
        if self._batches and self._order is None:
            counts = [self._taken] * len(counts)
        elif self._batches and self._order is not None:
            owners = np.cumsum(counts).searchsorted(self._order[: self._taken], "right")
            counts = np.bincount(owners, minlength=len(counts)).tolist()
        for (queue, verdicts), count in zip(self._given, counts, strict=True):
            if count:
                queue.merged = Timeline(*verdicts[count - 1, TIMELINE].tolist())
        if not self._batches:
            self._given = []

    def advance(self, behind: Collection[int], share: float = 1.0) -> None:
        """Orders every event that nothing still to come from the partitions `behind` precedes.

        Each batch is at most that share of a full one. The earlier batches must have been taken.
        """
        self._note_taken()
        self._order, self._taken = None, 0
        if not self.judges:
            parts = [part for queue in self.queues for part in queue.remove_all()]
            if parts:
                self._divide(concatenate(parts), share)
            return
        self._judge(behind)
        if self._all_stepped_back(behind):
            self._follow_step_back()
            self._judge(behind)
        counts = self._counts([n for n in behind if not self.queues[n].stepped_back])
        giving = [(queue, count) for queue, count in zip(self.queues, counts, strict=True) if count]
        if not giving:
            return
        self._given = [(queue, queue.verdicts[:count]) for queue, count in giving]
        if len(giving) > 1:
            turns = np.concatenate([queue.turns[:count] for queue, count in giving])
            self._order = np.argsort(turns, kind="stable")
        believed = np.concatenate([verdicts[:, BELIEVED] for _, verdicts in self._given])
        events = concatenate([part for queue, count in giving for part in queue.remove(count)])
        self._divide(events._replace(times=believed), share)

    def _divide(self, events: Events, share: float) -> None:
        order = self._order
        filled = (events.sizes if order is None else events.sizes[order]).cumsum()
        most_bytes = int(2 * BATCH_BYTES * share)  # A poll fits.
        start, most_events = 0, int(BATCH_EVENTS * share)
        while start < events.length:
            fitting = int(filled.searchsorted(filled[start] + most_bytes))
            rows = slice(start, min(fitting, start + most_events))
            self._batches.append((events, rows if order is None else order[rows]))
            start = rows.stop

    def _judge(self, behind: Collection[int]) -> None:
        """A partition that has stepped back keeps pace with the others for as far as they go."""
        context = Context(
            tolerance=self._tolerance,
            present=present_ms(),
            is_file=self._of_files,
            window=timeline.WINDOW,
            window_bytes=timeline.WINDOW_BYTES,
            neighbours=timeline.NEIGHBOURS if len(self.queues) > 1 else 0,
            growing=False,
            reached=NO_TIME,
        )
        numbers = [n for n, queue in enumerate(self.queues) if queue.unjudged]
        while numbers:
            for n in numbers:
                self.queues[n].judge(context._replace(growing=n in behind))
            reached = max(queue.judged.vouched for queue in self.queues)
            numbers = [
                n for n in numbers if self.queues[n].stepped_back and reached > context.reached
            ]
            context = context._replace(reached=reached)

    def _all_stepped_back(self, behind: Collection[int]) -> bool:
        """Whether every partition that has more to give has stepped back, as in a back-fill."""
        return (
            any(queue.stepped_back for queue in self.queues)
            and all(self.queues[n].stepped_back for n in behind)
            and not any(len(queue.turns) for queue in self.queues)
        )

    def _follow_step_back(self) -> None:
        for queue in self.queues:
            start = Timeline() if queue.stepped_back else queue.judged._replace(vouched=NO_TIME)
            queue.merged = queue.judged = start

    def _counts(self, behind: Collection[int]) -> list[int]:
        """How many events each queue can give."""
        if not behind:
            return [len(queue.turns) for queue in self.queues]
        if not all(len(self.queues[number].turns) for number in behind):
            return [0] * len(self.queues)
        horizon, slowest = min((self.queues[n].turns[-1], n) for n in behind)
        return [
            int(queue.turns.searchsorted(horizon, "right" if number <= slowest else "left"))
            for number, queue in enumerate(self.queues)
        ]
