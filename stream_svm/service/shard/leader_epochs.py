"""Follows the leader epochs of a shard's input, and checks each election for lost records."""

from collections.abc import Iterable, Mapping

from stream_svm.errors import OffsetGone
from stream_svm.log.interface import NO_EPOCH, Log, Partition, RecordBatch
from stream_svm.service.truncation import Read, find_rewritten


class LeaderEpochs:
    def __init__(self, log: Log, stored: Mapping[Partition, int]) -> None:
        self._log = log
        self._handed_on = dict(stored)
        self._fetched = dict(stored)
        self._starts: list[tuple[Partition, int, int]] = []
        """The first offset and the number of each epoch that is fetched and not yet handed on."""

    def follow(self, batches: Iterable[RecordBatch]) -> None:
        """Raises OffsetGone if a new leader's records begin before those that were fetched."""
        reads: dict[Partition, Read] = {}
        for batch in batches:
            partition, epoch = batch.partition, batch.leader_epoch
            last = self._fetched.get(partition, NO_EPOCH)
            if epoch in (last, NO_EPOCH):
                continue
            if partition in reads:
                self._check(reads)
                reads = {}
            if last != NO_EPOCH:
                reads[partition] = Read(self._log.span(partition).start, batch.offsets[0], last)
            self._fetched[partition] = epoch
            self._starts.append((partition, batch.offsets[0], epoch))
        self._check(reads)

    def before(self, positions: Mapping[Partition, int]) -> Mapping[Partition, int]:
        """The epoch of the last record before each position. Positions only ever rise."""
        starts, self._starts = self._starts, []
        for partition, offset, epoch in starts:
            if offset < positions[partition]:
                self._handed_on[partition] = epoch
            else:
                self._starts.append((partition, offset, epoch))
        return self._handed_on

    def _check(self, reads: Mapping[Partition, Read]) -> None:
        for (topic, number), offset in find_rewritten(self._log, reads).items():
            raise OffsetGone(f"{topic!r} partition {number} was truncated at offset {offset}")
