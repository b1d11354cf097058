"""Merges partitions by time, so that a backlog is read in the order in which it happened.

The next event is always the earliest of the partitions' first events, and of the lowest partition
if they tie. An event that is later than most of the next few in its own partition has a wild time:
it follows the event before it at once, and so does not hold its partition up.

The order depends on the records alone. It does not depend on where a fetch ended, nor on the
offsets that the merge started from, so there is nothing to store.
"""

from collections import deque
from collections.abc import Collection

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.compiled.jit import entry_point
from stream_svm.limits import NO_TIME
from stream_svm.pipeline.events import Events, concatenate

LOOKAHEAD = 7
BATCH_BYTES = 800_000
"""Large enough that a batch's fixed cost is small, and short beside the commit interval."""
BATCH_EVENTS = 4000
_NOTHING: Ints = np.zeros(0, np.int64)


@entry_point
def _find_turns(times: Ints, turns: Ints) -> None:
    """Fills in the time that each event of a partition sorts by. It never falls."""
    turn = NO_TIME
    for i, time in enumerate(times):
        if time > turn:
            earlier = timed = 0
            for j in range(i + 1, min(i + 1 + LOOKAHEAD, len(times))):
                timed += times[j] != NO_TIME
                earlier += NO_TIME < times[j] < time
            if 2 * earlier <= timed:
                turn = time
        turns[i] = turn


class Queue:
    """One partition's events that have been fetched and have yet to be merged."""

    def __init__(self) -> None:
        self.size = 0
        """In bytes."""
        self.turns = _NOTHING
        self._times = _NOTHING
        self._parts: deque[Events] = deque()

    @property
    def starved(self) -> bool:
        """Whether more events are needed to tell the first one's turn."""
        return len(self.turns) <= LOOKAHEAD

    def add(self, events: Events) -> None:
        self._parts.append(events)
        self.size += int(events.sizes.sum())
        self._times = np.concatenate([self._times, events.times])
        self.turns = np.empty_like(self._times)
        _find_turns(self._times, self.turns)

    def remove(self, count: int) -> list[Events]:
        self._times, self.turns = self._times[count:], self.turns[count:]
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


class Merge:
    """Add events to the `queues`, call `advance`, and `take` batches while it is `ready`."""

    def __init__(self, partitions: int) -> None:
        self.queues = [Queue() for _ in range(partitions)]
        self._batches: deque[tuple[Events, Ints | slice]] = deque()

    @property
    def ready(self) -> bool:
        return bool(self._batches)

    def take(self) -> Events:
        events, rows = self._batches.popleft()
        return events.cut(rows.start, rows.stop) if isinstance(rows, slice) else events.take(rows)

    def advance(self, behind: Collection[int], share: float = 1.0) -> None:
        """Orders every event that nothing still to come from the partitions `behind` precedes.

        Each batch is at most that share of a full one.
        """
        counts = self._counts(behind if len(self.queues) > 1 else ())
        giving = [(queue, count) for queue, count in zip(self.queues, counts, strict=True) if count]
        if not giving:
            return
        turns = [queue.turns[:count] for queue, count in giving]
        events = concatenate([part for queue, count in giving for part in queue.remove(count)])
        order = np.argsort(np.concatenate(turns), kind="stable") if len(giving) > 1 else None
        filled = (events.sizes if order is None else events.sizes[order]).cumsum()
        most_bytes = int(2 * BATCH_BYTES * share)  # A poll fits.
        start, most_events = 0, int(BATCH_EVENTS * share)
        while start < events.length:
            fitting = int(filled.searchsorted(filled[start] + most_bytes))
            rows = slice(start, min(fitting, start + most_events))
            self._batches.append((events, rows if order is None else order[rows]))
            start = rows.stop

    def _counts(self, behind: Collection[int]) -> list[int]:
        """How many events each queue can give."""
        if not behind:
            return [len(queue.turns) for queue in self.queues]
        if any(self.queues[number].starved for number in behind):
            return [0] * len(self.queues)
        horizon, slowest = min((self.queues[n].turns[-LOOKAHEAD - 1], n) for n in behind)
        counts = [
            int(queue.turns.searchsorted(horizon, "right" if number < slowest else "left"))
            for number, queue in enumerate(self.queues)
        ]
        counts[slowest] = len(self.queues[slowest].turns) - LOOKAHEAD
        return counts
