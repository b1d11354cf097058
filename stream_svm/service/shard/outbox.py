"""The predictions and dead letters that wait for a shard's next commit."""

import time
from collections import Counter
from collections.abc import Sequence
from io import BytesIO
from itertools import chain, compress
from operator import length_hint

import numpy as np
from msgspec import msgpack

from stream_svm.errors import Fault, Reason
from stream_svm.log.interface import Headers, Outgoing
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.pipeline import Outcome
from stream_svm.service.record_limits import OutputLimits

_FULL_BYTES = 32 * 1024 * 1024
_DETAIL_CHARACTERS = 1000
_HEADER_BYTES = 100
"""A dead letter's header names, reason, partition and offset."""
_LEARNED = "The model has used the record; only its prediction is missing"
_NO_KEY = Fault(Reason.BAD_ID, f"no key, which the compacted predictions topic needs. {_LEARNED}")


class Outbox:
    def __init__(self, topics: Sequence[str], limits: OutputLimits) -> None:
        self._topics, self.limits = np.array(topics, object), limits
        # One object for each batch. Thousands of small, long-lived ones would scatter the heap,
        # and the cache misses would cost more than splitting these again does.
        self.keys: list[bytes] = []
        self.lines: list[bytes] = []
        self.dead_letters: list[tuple[bytes | None, bytes | None, Headers]] = []
        self.refused: Counter[str] = Counter()
        """Predictions that became dead letters, by reason."""
        self.input_bytes = 0
        """The size of the records behind all this, which also bounds the state's delta."""
        self.oldest_input: float | None = None
        """The earliest timestamp among those records, in seconds."""

    @property
    def full(self) -> bool:
        return self.input_bytes >= _FULL_BYTES

    def add(self, events: Events, outcome: Outcome) -> None:
        self.input_bytes += int(events.sizes.sum())
        self.oldest_input = min(events.timestamps[0] / 1000, self.oldest_input or time.time())
        rows = outcome.predictions.rows
        places = self._topics[events.topics[rows]], events.partitions[rows], events.offsets[rows]
        keys, faults = events.keys[rows].tolist(), outcome.faults
        packed_keys = msgpack.encode(keys)
        lines = outcome.predictions.as_lines([column.tolist() for column in places])
        if not self._all_fit(keys, packed_keys, lines):
            each = list(BytesIO(lines))
            refusals = list(map(self._refusal, keys, each))
            faults = faults | {r: f for r, f in zip(rows.tolist(), refusals, strict=True) if f}
            self.refused.update(fault.reason for fault in refusals if fault)
            fits = [fault is None for fault in refusals]
            packed_keys = msgpack.encode(list(compress(keys, fits)))
            lines = b"".join(compress(each, fits))
        self.keys.append(packed_keys)
        self.lines.append(lines)
        for row, fault in sorted(faults.items()):
            self._add_dead_letter(events, row, fault)

    def _all_fit(self, keys: list[bytes | None], packed_keys: bytes, lines: bytes) -> bool:
        """True only if they do. Most batches are small enough to tell at a glance."""
        limits = self.limits.predictions
        if limits.compacted and None in keys:
            return False
        return (
            not keys
            or len(packed_keys) + len(lines) <= limits.room
            or (max(map(length_hint, keys)) + max(map(len, BytesIO(lines))) <= limits.room)
        )

    def _refusal(self, key: bytes | None, line: bytes) -> Fault | None:
        """Why the predictions topic would refuse a record, and with it the whole transaction."""
        if key is None and self.limits.predictions.compacted:
            return _NO_KEY
        if (size := len(key or b"") + len(line)) > self.limits.predictions.room:
            detail = f"a prediction of {size:,} bytes, with its key, does not fit its topic"
            return Fault(Reason.TOO_LARGE, f"{detail}. {_LEARNED}")
        return None

    def _add_dead_letter(self, events: Events, row: int, fault: Fault) -> None:
        """Whatever else must be left out, the reason and the record's place always fit."""
        key, value, limits = events.keys[row], events.values[row], self.limits.dead_letters
        place = {
            "topic": self._topics[events.topics[row]].encode(),
            "partition": b"%d" % events.partitions[row],
            "offset": b"%d" % events.offsets[row],
        }
        # A compacted topic needs a key, and takes no value to mean that the key is deleted.
        spare_key, spare_value = (
            (b"/".join(place.values()), b"") if limits.compacted else (None, None)
        )
        room = limits.room - _HEADER_BYTES - len(place["topic"]) - len(spare_key or b"")
        detail = fault.detail[:_DETAIL_CHARACTERS].encode(errors="replace")
        size, note = len(key or b"") + len(value or b""), b""
        if size + len(detail) > room:
            key = value = None
            note = f" (its {size:,} bytes do not fit this topic; find it by its offset)".encode()
            detail = detail[: max(room - len(note), 0)].decode(errors="ignore").encode()
        headers = [("reason", fault.reason.encode()), ("detail", detail + note), *place.items()]
        self.dead_letters.append(
            (spare_key if key is None else key, spare_value if value is None else value, headers)
        )

    def addressed_to(self, output: str, dead_letters: str) -> list[Outgoing]:
        predictions = map(bytes.rstrip, chain.from_iterable(map(BytesIO, self.lines)))
        records = [
            Outgoing(output, predictions, chain.from_iterable(map(msgpack.decode, self.keys)))
        ]
        if self.dead_letters:
            keys, values, headers = zip(*self.dead_letters, strict=True)
            records.append(Outgoing(dead_letters, values, keys, headers))
        return records
