"""The predictions and dead letters that wait for a shard's next commit."""

import time
from collections.abc import Sequence
from io import BytesIO
from itertools import chain

import numpy as np
from msgspec import msgpack

from stream_svm.errors import Fault
from stream_svm.log.interface import Headers, Outgoing
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.pipeline import Outcome

_FULL_BYTES = 32 * 1024 * 1024
_DETAIL_CHARACTERS = 1000
_DEAD_LETTER_OVERHEAD = 8 * 1024
"""Room for the headers and for Kafka's own framing."""


class Outbox:
    def __init__(self, topics: Sequence[str], dead_letter_limit: int) -> None:
        self._topics, self.dead_letter_limit = np.array(topics, object), dead_letter_limit
        # One object for each batch. Thousands of small, long-lived ones would scatter the heap,
        # and the cache misses would cost more than splitting these again does.
        self.keys: list[bytes] = []
        self.lines: list[bytes] = []
        self.dead_letters: list[tuple[bytes | None, bytes | None, Headers]] = []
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
        self.keys.append(msgpack.encode(events.keys[rows].tolist()))
        self.lines.append(outcome.predictions.as_lines([column.tolist() for column in places]))
        for row, fault in sorted(outcome.faults.items()):
            self._add_dead_letter(events, row, fault)

    def _add_dead_letter(self, events: Events, row: int, fault: Fault) -> None:
        key, value, detail = events.keys[row], events.values[row], fault.detail[:_DETAIL_CHARACTERS]
        size = len(key or b"") + len(value or b"")
        if size + _DEAD_LETTER_OVERHEAD > self.dead_letter_limit:
            key = value = None
            detail += f" (its {size:,} bytes do not fit this topic; find it by its offset)"
        headers = {
            "reason": fault.reason,
            "detail": detail,
            "topic": self._topics[events.topics[row]],
            "partition": events.partitions[row],
            "offset": events.offsets[row],
        }
        encoded = [(name, str(text).encode(errors="replace")) for name, text in headers.items()]
        self.dead_letters.append((key, value, encoded))

    def addressed_to(self, output: str, dead_letters: str) -> list[Outgoing]:
        predictions = map(bytes.rstrip, chain.from_iterable(map(BytesIO, self.lines)))
        records = [
            Outgoing(output, predictions, chain.from_iterable(map(msgpack.decode, self.keys)))
        ]
        if self.dead_letters:
            keys, values, headers = zip(*self.dead_letters, strict=True)
            records.append(Outgoing(dead_letters, values, keys, headers))
        return records
