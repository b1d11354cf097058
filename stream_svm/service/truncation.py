"""Finds records that a new leader wrote over offsets that had already been read.

An unclean election can cut a partition short. Once it has grown again, the offset to go on from
looks sound, and only the leader epochs tell: no record before that offset may be from a later
epoch than the last record that was read. The clients check this only for records that they
fetched themselves, so the check is made here, by reading the records before the offset again.
"""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from stream_svm.errors import Unavailable
from stream_svm.log.interface import Log, Partition

_FIRST_WINDOW, _WINDOW_GROWTH = 4, 16
_RECORDS_PER_POLL = 1000
_SILENCE_SECONDS = 10.0


class Read(NamedTuple):
    """What has been read of a partition, and is still within it."""

    start: int
    end: int
    leader_epoch: int
    """Of the last record."""


def find_rewritten(log: Log, reads: Mapping[Partition, Read]) -> dict[Partition, int]:
    """For each partition that has them, the first offset of the records that would be skipped."""
    rewritten: dict[Partition, int] = {}
    unsure = {partition: read for partition, read in reads.items() if read.start < read.end}
    window = _FIRST_WINDOW
    while unsure:
        windows = {p: r._replace(start=max(r.start, r.end - window)) for p, r in unsure.items()}
        for partition, epochs in _epoch_starts(log, windows).items():
            read = unsure[partition]
            later = [offset for epoch, offset in epochs.items() if epoch > read.leader_epoch]
            # Until the window holds an old record, the new ones may begin further back.
            if len(later) < len(epochs) or windows[partition] == read:
                del unsure[partition]
                if later:
                    rewritten[partition] = min(later)
        window *= _WINDOW_GROWTH
    return rewritten


def _epoch_starts(log: Log, windows: Mapping[Partition, Read]) -> dict[Partition, dict[int, int]]:
    """The first offset of each leader epoch within each window."""
    found: dict[Partition, dict[int, int]] = {partition: {} for partition in windows}
    unread, heard = set(windows), time.monotonic()
    with closing(log.reader({p: window.start for p, window in windows.items()})) as reader:
        while unread:
            if time.monotonic() > heard + _SILENCE_SECONDS:
                topic, number = min(unread)
                raise Unavailable(f"{topic!r} partition {number} cannot be read")
            for batch in reader.poll(_RECORDS_PER_POLL, 0.02):
                if batch.offsets[0] < windows[batch.partition].end:
                    found[batch.partition].setdefault(batch.leader_epoch, batch.offsets[0])
                    heard = time.monotonic()
            positions = reader.positions()
            unread = {p for p in unread - reader.caught_up() if positions[p] < windows[p].end}
            reader.pause(windows.keys() - unread)
    return found
