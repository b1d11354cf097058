"""Sends a file's rows to a topic."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from stream_svm.log.interface import Outgoing, Writer
from stream_svm.messages import Decoder
from stream_svm.options import Fields

_SENDS_PER_SECOND = 100


class Sender:
    """Rows go as they are, even unusable ones: judging them is the daemon's job."""

    def __init__(self, writer: Writer, topic: str, fields: Fields, rate: float | None) -> None:
        self._writer, self._topic, self._rate = writer, topic, rate
        # Read as flat records, rows of any shape give up their id.
        self._ids = Decoder(replace(fields, features="."))
        self._started: float | None = None
        self.sent = 0

    def send(self, values: Sequence[bytes]) -> None:
        keys = self._keys(values)
        size = max(1, int(self._rate / _SENDS_PER_SECOND) if self._rate else len(values))
        for start in range(0, len(values), size):
            self._keep_pace()
            chosen = slice(start, start + size)
            self._writer.commit([Outgoing(self._topic, values[chosen], keys[chosen])], {})
            self.sent += len(values[chosen])

    def _keys(self, values: Sequence[bytes]) -> list[bytes | None]:
        return [None if id is None else str(id).encode() for id in self._ids.decode(values).ids]

    def _keep_pace(self) -> None:
        if self._rate:
            self._started = self._started or time.monotonic()
            time.sleep(max(0.0, self._started + self.sent / self._rate - time.monotonic()))
