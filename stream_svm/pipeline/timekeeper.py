"""Runs the clock on the merged events, and counts and reports the times that were not believed."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.join.clock import DAY_MS, FAR_MS
from stream_svm.join.waiting import Waiting
from stream_svm.limits import LONGEST_WAIT_MS, NO_TIME
from stream_svm.options import LabelWait
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.timeline import NEVER

logger = logging.getLogger(__name__)

WRONG_TIMES = "wrong_times:"
"""With an input's name, a key of the pipeline's counts."""
_REPORT_SECONDS = 60.0


class Source(NamedTuple):
    """An input, as the reports name it."""

    name: str
    is_file: bool = False
    lacks_time_field: bool = False
    """Whether it holds labels with only record timestamps, beside examples with a time field."""


def as_text(milliseconds: int) -> str:
    return f"{np.datetime64(milliseconds // 1000, 's')}Z"


class Timekeeper:
    """The last step in front of the join. Without `runs_clock`, it only reports."""

    def __init__(
        self,
        waiting: Waiting,
        label_wait: LabelWait | None,
        runs_clock: bool,
        sources: Sequence[Source],
        counts: Counter[str],
    ) -> None:
        self._waiting, self._sources, self._counts = waiting, sources, counts
        self._wait_ms = min(label_wait.wait_ms, LONGEST_WAIT_MS) if label_wait else DAY_MS
        self._runs_clock = runs_clock
        self._quiet_until: dict[tuple[int, int], float] = {}
        self._last_seen: dict[int, tuple[int, int]] = {}
        """By topic: the believed time and the partition of its last event."""
        is_new, self._first_time = waiting.clock.reading == NO_TIME, NEVER
        self._unchecked = {n for n, s in enumerate(sources) if s.lacks_time_field and is_new}

    def follow(self, events: Events, rows: Ints) -> tuple[Events, Ints]:
        """The events with their final believed `times`, and the clock's reading at each row."""
        clock, believed = self._waiting.clock, events.times[rows]
        before, readings = clock.reading, believed
        if self._runs_clock and len(rows):
            believed, readings = clock.follow(believed, ~events.has_features[rows], self._wait_ms)
            events = events._replace(times=events.times.copy())
            events.times[rows] = believed
            self._report_handovers(events, rows)
            if self._unchecked:
                self._check_label_times(events.topics[rows], events.stated_times[rows], believed)
        if clock.reading < before:
            logger.warning(
                "Event time has gone back by %s hours, as in a back-fill. See docs/late-labels.md.",
                f"{(before - clock.reading) / 3_600_000:,.1f}",
            )
        stated = events.stated_times[rows]
        if len(wrong := rows[(believed != stated) & (stated != NO_TIME)]):
            self._report_wrong(events, wrong)
        return events, readings

    def _source(self, topic: int) -> Source:
        return self._sources[topic] if self._sources else Source("input")

    def _report_wrong(self, events: Events, wrong: Ints) -> None:
        """Logs each partition at most once a minute."""
        places = np.stack([events.topics[wrong], events.partitions[wrong]], axis=1)
        found = np.unique(places, axis=0, return_index=True, return_counts=True)
        for (topic, partition), first, count in zip(
            *(each.tolist() for each in found), strict=True
        ):
            source, row = self._source(topic), wrong[first]
            self._counts[WRONG_TIMES + source.name] += count
            if time.monotonic() < self._quiet_until.get((topic, partition), 0.0):
                continue
            self._quiet_until[topic, partition] = time.monotonic() + _REPORT_SECONDS
            logger.warning(
                "Wrong times in %s, from %s %d: a record dated %s is taken to be of %s. Check "
                "the producer's clock and the time field. See docs/late-labels.md.",
                source.name if source.is_file else f"{source.name!r} partition {partition}",
                "line" if source.is_file else "offset",
                events.offsets[row],
                as_text(int(events.stated_times[row])),
                as_text(int(events.times[row])),
            )

    def _report_handovers(self, events: Events, rows: Ints) -> None:
        """Names two partitions of a topic if one stops long before the other goes on."""
        topics = events.topics[rows]
        for topic in np.bincount(topics).nonzero()[0].tolist():
            own = rows[topics == topic]
            times, partitions = events.times[own], events.partitions[own]
            last_time, last_partition = self._last_seen.get(topic, (times[0], partitions[0]))
            self._last_seen[topic] = times[-1], partitions[-1]
            if times.max() - last_time <= FAR_MS:
                continue
            times, partitions = np.append(last_time, times), np.append(last_partition, partitions)
            leaps = (np.diff(times) > FAR_MS) & (np.diff(partitions) != 0) & (times[:-1] != NO_TIME)
            for i in leaps.nonzero()[0][:1].tolist():
                logger.warning(
                    "%r partition %d is at %s, and the topic's next record, in partition %d, is "
                    "of %s. If it was not idle in between, one producer's clock is wrong.",
                    self._source(topic).name,
                    partitions[i],
                    as_text(int(times[i])),
                    partitions[i + 1],
                    as_text(int(times[i + 1])),
                )

    def _check_label_times(self, topics: Ints, stated: Ints, times: Ints) -> None:
        """Back-filled labels without a time field all seem to come when they were written."""
        self._first_time = int(times[times != NO_TIME].min(initial=self._first_time))
        for topic in self._unchecked & set(topics.tolist()):
            self._unchecked.remove(topic)
            first = int(stated[topics == topic][0])
            if first - self._first_time > self._wait_ms:
                logger.warning(
                    "The first label in %r has the record timestamp %s, more than --label-wait "
                    "after the first example, of %s. If the topic was back-filled, its labels will "
                    "miss their examples: set --label-time-field, and start a new model.",
                    self._source(topic).name,
                    as_text(first),
                    as_text(self._first_time),
                )
