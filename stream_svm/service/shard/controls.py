"""Applies control records to a shard. Its offset in them is committed with the shard's state."""

import logging
import time

from stream_svm.log.interface import Log, Partition, records_of
from stream_svm.model import Model
from stream_svm.state.control import Control, read_controls
from stream_svm.state.frames import Assembler
from stream_svm.state.names import Names
from stream_svm.state.reading import RECORDS_PER_POLL, read_to_end
from stream_svm.state.shard_state import Forgotten, ShardState

logger = logging.getLogger(__name__)


class Controls:
    def __init__(self, log: Log, names: Names, lineage: str, state: ShardState) -> None:
        self._lineage, self._state, self._assembler = lineage, state, Assembler()
        self._log, self._waiting_partition = log, Partition(names.waiting, state.head.shard)
        state.model.paused, partition = state.head.paused, names.controls
        span = log.span(partition)
        start = max(state.head.next_control, span.start)
        more_than_a_marker = start + 1 < span.end
        records = list(read_to_end(log, partition, start)) if more_than_a_marker else []
        self._pending = list(read_controls(records, self._assembler, lineage))
        self._reader = log.reader({partition: records[-1].offset + 1 if records else start})

    def poll(self) -> None:
        records = records_of(self._reader.poll(RECORDS_PER_POLL))
        self._pending += read_controls(records, self._assembler, self._lineage)

    def apply(self) -> list[str]:
        """Carries out what has been asked for, and returns the actions."""
        pending, self._pending = self._pending, []
        head, model = self._state.head, self._state.model
        for control, head.obeyed in pending:
            if control.action in ("pause", "resume"):
                model.paused = head.paused = control.action == "pause"
            else:
                (self._roll_back if control.action == "rollback" else self._forget)(control)
                head.epoch, head.archived_step, head.archived_at = head.obeyed, -1, 0.0
            logger.info("Shard %d did the %s, at step %d.", head.shard, control.action, model.step)
        if self._state.waiting.search(model.options):
            head.snapshots_owed = 2  # Older state records hold the value that was searched for.
        return [control.action for control, _ in pending]

    def _roll_back(self, control: Control) -> None:
        model, classes = self._state.model, len(self._state.model.classes.names)
        model.rewind(Model.from_snapshot(control.model))
        if len(model.classes.names) < classes:
            self._state.waiting.keep_classes(len(model.classes.names))

    def _forget(self, control: Control) -> None:
        head, field, value = self._state.head, control.field, control.value
        self._state.model.forget(field, value)
        if self._state.waiting.marks.end:
            end = self._log.span(self._waiting_partition).end
            self._state.waiting.forget(field, value, self._state.model.options, end)
        head.snapshots_owed = 2
        if head.archives:
            head.forgotten.append(Forgotten(field, value, time.time(), head.archives[-1]))

    def close(self) -> None:
        self._reader.close()
