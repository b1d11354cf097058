"""Checks the times at both ends of each input partition, when a model starts to read it.

Two things cannot be told from the next records alone: that a partition's producer has been months
off all along, and that a label topic has lost its oldest labels.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing

import numpy as np

from stream_svm.join.clock import FAR_MS, SKEW_MS, present_ms
from stream_svm.limits import NO_TIME
from stream_svm.log.interface import Log, Partition, Record, Span, Topic
from stream_svm.model import Model
from stream_svm.pipeline.events import Events, decode
from stream_svm.pipeline.timekeeper import as_text
from stream_svm.pipeline.timeline import Timeline
from stream_svm.service.config import Config
from stream_svm.state.reading import polls
from stream_svm.state.shard_state import Head

logger = logging.getLogger(__name__)

SAMPLE = 32
"""The offsets read at each end. A partition with fewer says nothing of its producer's clock."""
_VOTERS = 5


def survey(
    log: Log,
    config: Config,
    model: Model,
    topics: Mapping[str, Topic],
    heads: Sequence[Head],
    entered: Collection[Partition],
) -> None:
    """Notes the findings in the heads. The partitions `entered` are read from their start."""
    if not (entered and (config.label_wait or config.options.entity)):
        return
    ends = _Ends(log, config, model, topics)
    for partition, start in _skews(ends, entered).items():
        position = heads[partition.number % len(heads)].inputs[partition.topic]
        position.timelines.setdefault(partition.number, start)
    if not (config.label_wait and config.label_wait.on_timeout is not None):
        return
    for partition, before in _labels_lost(ends, config, entered).items():
        head = heads[partition.number % len(heads)]
        head.labels_lost_before = max(head.labels_lost_before, before)
        logger.warning(
            "%r partition %d has lost its labels from before %s. Older examples get no "
            "--on-timeout label, and are learned only if a real one comes.",
            *partition,
            as_text(before),
        )


class _Ends:
    """Reads the first or the last few records of partitions."""

    def __init__(self, log: Log, config: Config, model: Model, topics: Mapping[str, Topic]) -> None:
        self._log, self._config, self._model = log, config, model
        partitions = [
            Partition(t, n) for t, topic in topics.items() for n in range(topic.partitions)
        ]
        self.spans: dict[Partition, Span] = {each: log.span(each) for each in partitions}

    def first(self, partitions: Collection[Partition]) -> dict[Partition, Events]:
        return self._read({p: self.spans[p].start for p in partitions})

    def last(self, partitions: Collection[Partition]) -> dict[Partition, Events]:
        return self._read(
            {p: max(self.spans[p].start, self.spans[p].end - SAMPLE) for p in partitions}
        )

    def _read(self, starts: Mapping[Partition, int]) -> dict[Partition, Events]:
        """Only the partitions in which it finds a usable record that has a time."""
        found: dict[Partition, list[Record]] = {
            partition: []
            for partition, start in starts.items()
            if start < self.spans[partition].end
        }
        if not found:
            return {}
        with closing(self._log.reader({p: starts[p] for p in found}, merged=True)) as reader:
            for records in polls(reader, "An input topic"):
                for record in records:
                    found[Partition(record.topic, record.partition)].append(record)
                full = {partition for partition, own in found.items() if len(own) >= SAMPLE}
                if full | set(reader.caught_up()) == found.keys():
                    break
                reader.pause(full)
        decoded = {p: self._decoded(p.topic, own[:SAMPLE]) for p, own in found.items() if own}
        return {partition: events for partition, events in decoded.items() if events.length}

    def _decoded(self, topic: str, records: list[Record]) -> Events:
        *_, stamps, keys, values, headers = zip(*records, strict=True)
        timestamps = np.array([stamp if stamp >= 0 else NO_TIME for stamp in stamps])
        decoder = self._config.decoder_for(topic)
        events = decode(
            decoder, self._model, values, keys, timestamps, headers=headers, topic=topic
        )
        return events.take((events.times != NO_TIME).nonzero()[0])


def _median(times: Collection[int]) -> int:
    return int(sorted(times)[len(times) // 2])


def _skews(ends: _Ends, entered: Collection[Partition]) -> dict[Partition, Timeline]:
    """The starting timelines of partitions that end far from where most of their topic ends."""
    large = [p for p, span in ends.spans.items() if span.end - span.start >= SAMPLE]
    if len({partition.topic for partition in large}) == len(large):
        return {}
    lasts = {p: _median(events.times[-_VOTERS:]) for p, events in ends.last(large).items()}
    if not (past := [time for time in lasts.values() if time <= present_ms()]):
        return {}
    usual, found = _median(past), {}
    for topic in {partition.topic for partition in lasts}:
        own = {p: time for p, time in lasts.items() if p.topic == topic}
        _, reference = min((abs(time - usual), p) for p, time in own.items())
        far = [p for p, time in own.items() if abs(time - own[reference]) > FAR_MS]
        if not far or 2 * len(far) > len(own):
            continue
        firsts = {p: _median(e.times[:_VOTERS]) for p, e in ends.first([reference, *far]).items()}
        spans = {p: Span(first, own[p]) for p, first in firsts.items()}
        for partition in far:
            if partition in entered and {partition, reference} <= spans.keys():
                found[partition] = _skewed(spans[partition], spans[reference])
    return found


def _skewed(own: Span, usual: Span) -> Timeline:
    """From the first and last times of a partition, and those of a usual one."""
    at_start, at_end = own.start - usual.start, own.end - usual.end
    apart = max(own.start - usual.end, usual.start - own.end) > FAR_MS
    if apart and abs(at_start - at_end) < abs(at_end) // 4:
        return Timeline(latest=usual.start, skew=at_start)
    # One that ends early may just be idle. One that ends late is corrected if it leaps there.
    return Timeline(skew=max(at_end, 0))


def _labels_lost(
    ends: _Ends, config: Config, entered: Collection[Partition]
) -> dict[Partition, int]:
    """For each label partition whose start was deleted, the time of its oldest label.

    An empty one takes the latest such time in its topic, or else the present.
    """
    cut = [partition for partition in entered if ends.spans[partition].start > 0]
    topics, now = {partition.topic for partition in cut}, present_ms() - SKEW_MS
    firsts = ends.first(
        [p for p, span in ends.spans.items() if p.topic in topics and span.start > 0]
    )
    oldest = {
        partition: min(_oldest(events), now)
        for partition, events in firsts.items()
        if not events.has_features.any()
    }
    label_topics = {*config.label_decoders, *(partition.topic for partition in oldest)}
    label_topics -= {partition.topic for partition in firsts.keys() - oldest.keys()}
    found = {}
    for partition in sorted(cut):
        if partition.topic in label_topics:
            others = [time for p, time in oldest.items() if p.topic == partition.topic]
            found[partition] = oldest.get(partition, max(others, default=now))
    return found


def _oldest(events: Events) -> int:
    """The first time, unless it is far from the next few."""
    first, usual = int(events.times[0]), _median(events.times[:_VOTERS])
    return first if 0 <= usual - first <= FAR_MS else usual
