"""Sends a file's rows to a topic."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from stream_svm.log.interface import Outgoing, Writer
from stream_svm.messages import Decoder
from stream_svm.offline.timestamps import Timestamps
from stream_svm.options import Fields
from stream_svm.spelling import canonical_ids

_SENDS_PER_SECOND = 100


class RowProducer:
    """Sends rows unchanged, even unusable ones, which the daemon will dead-letter."""

    def __init__(self, writer: Writer, topic: str, fields: Fields, rate: float | None) -> None:
        self._writer, self._topic, self._rate = writer, topic, rate
        # Read as flat records that all have a label, rows of any shape yield their id and time.
        flat = replace(fields, features=".", label_value="any")
        self._ids = Decoder(replace(flat, time=""))
        self._times, self._timestamps = Decoder(flat) if fields.time else None, Timestamps()
        self._started: float | None = None
        self.sent = 0

    def send(self, values: Sequence[bytes]) -> None:
        ids = canonical_ids(self._ids.decode(values).ids)
        keys = [None if id_ is None else str(id_).encode() for id_ in ids]
        stamps = self._stamps(values)
        size = max(1, int(self._rate / _SENDS_PER_SECOND) if self._rate else len(values))
        for start in range(0, len(values), size):
            self._throttle()
            part = slice(start, start + size)
            times = stamps[part] if stamps else None
            self._writer.commit(
                [Outgoing(self._topic, values[part], keys[part], timestamps=times)], {}
            )
            self.sent += len(values[part])

    def _stamps(self, values: Sequence[bytes]) -> list[int] | None:
        """Kafka refuses a timestamp before 1970 or far ahead, so those are moved to the limit."""
        if self._times is None or (times := self._times.decode(values).times) is None:
            return None
        stamps: list[int] = (
            self._timestamps.of_next(times).clip(1, time.time_ns() // 10**6).tolist()
        )
        return stamps

    def _throttle(self) -> None:
        if self._rate:
            self._started = self._started or time.monotonic()
            time.sleep(max(0.0, self._started + self.sent / self._rate - time.monotonic()))
