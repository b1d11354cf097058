"""The predictions and dead letters that wait for a shard's next commit."""

import time
from collections import Counter

import numpy as np

from stream_svm.compiled.arrays import Flags
from stream_svm.compiled.strings import NONE, ByteStrings
from stream_svm.errors import Fault, Reason
from stream_svm.log.interface import Headers, Outgoing
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.pipeline import Outcome
from stream_svm.service.config import Config
from stream_svm.service.record_limits import OutputLimits

_FULL_BYTES = 32 * 1024 * 1024
_DETAIL_CHARACTERS = 1000
_HEADER_BYTES = 100
"""A dead letter's header names, reason, partition and offset."""
_HEADER_FRAMING_BYTES = 10
"""The lengths of a header's name and value."""
_OWN_HEADERS = {"reason", "detail", "topic", "partition", "offset"}
_LEARNED = "The model has used the record; only its prediction is missing"
_TOO_LARGE = "a prediction of {:,} bytes, with its key, does not fit its topic. " + _LEARNED
_NO_KEY = Fault(Reason.BAD_ID, f"no key, which the compacted predictions topic needs. {_LEARNED}")


class Outbox:
    def __init__(self, config: Config, limits: OutputLimits) -> None:
        self._topics, self._name, self.limits = config.inputs, config.names.model, limits
        self._keys: list[ByteStrings] = []
        self._values: list[ByteStrings] = []
        self.dead_letters: list[tuple[bytes | None, bytes | None, Headers]] = []
        self.refused: Counter[str] = Counter()
        """Predictions that became dead letters, by reason."""
        self.withheld: Counter[str] = Counter()
        """The "predictions", and the dead letters by reason, that had been published before."""
        self.input_bytes = 0
        """The size of the records behind all this, which also bounds the state's delta."""
        self.oldest_input: float | None = None
        """The earliest timestamp among those records, in seconds."""

    @property
    def full(self) -> bool:
        return self.input_bytes >= _FULL_BYTES

    def add(self, events: Events, outcome: Outcome, published: Flags | None = None) -> None:
        self.input_bytes += int(events.sizes.sum())
        self.oldest_input = min(events.timestamps[0] / 1000, self.oldest_input or time.time())
        rows = outcome.predictions.rows
        keys, values = events.keys[rows], outcome.predictions.encoded(self._topics, self._name)
        faults = outcome.faults
        if published is not None:
            new = (~published[rows]).nonzero()[0]
            self.withheld["predictions"] += len(rows) - len(new)
            self.withheld.update(fault.reason for row, fault in faults.items() if published[row])
            rows, keys, values = rows[new], keys[new], values[new]
            faults = {row: fault for row, fault in faults.items() if not published[row]}
        if refusals := self._refusals(keys, values):
            faults = faults | {int(rows[i]): fault for i, fault in refusals.items()}
            self.refused.update(fault.reason for fault in refusals.values())
            fitting = np.delete(np.arange(len(rows)), list(refusals))
            keys, values = keys[fitting], values[fitting]
        self._keys.append(ByteStrings.gathered([keys]))  # Or they would hold the whole fetch.
        self._values.append(values)
        for row, fault in sorted(faults.items()):
            self._add_dead_letter(events, row, fault)

    def _refusals(self, keys: ByteStrings, values: ByteStrings) -> dict[int, Fault]:
        """Why the predictions topic would refuse records, and with them the whole transaction."""
        limits, sizes = self.limits.predictions, keys.lengths + values.sizes
        refusals = {
            i: Fault(Reason.TOO_LARGE, _TOO_LARGE.format(sizes[i]))
            for i in (sizes > limits.room).nonzero()[0].tolist()
        }
        if limits.compacted:
            refusals |= dict.fromkeys((keys.sizes == NONE).nonzero()[0].tolist(), _NO_KEY)
        return refusals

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
        copied = [header for header in events.headers[row] or () if header[0] not in _OWN_HEADERS]
        if copied and size + len(detail) + _size_of(copied) > room:
            copied, note = [], b" (its headers do not fit this topic; find it by its offset)"
        if size + len(detail) + len(note) > room:
            key = value = None
            note = f" (its {size:,} bytes do not fit this topic; find it by its offset)".encode()
            detail = detail[: max(room - len(note), 0)].decode(errors="ignore").encode()
        headers = [("reason", fault.reason.encode()), ("detail", detail + note), *place.items()]
        headers += copied
        self.dead_letters.append(
            (spare_key if key is None else key, spare_value if value is None else value, headers)
        )

    def addressed_to(self, output: str, dead_letters: str) -> list[Outgoing]:
        records = []
        if self._values:
            gathered = ByteStrings.gathered
            records.append(Outgoing(output, gathered(self._values), gathered(self._keys)))
        if self.dead_letters:
            keys, values, headers = zip(*self.dead_letters, strict=True)
            records.append(Outgoing(dead_letters, values, keys, headers))
        return records


def _size_of(headers: Headers) -> int:
    return sum(
        _HEADER_FRAMING_BYTES + len(name.encode()) + len(value or b"") for name, value in headers
    )
