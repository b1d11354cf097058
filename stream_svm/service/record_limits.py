"""The limits that an output topic puts on records: their size, and whether they need a key."""

from typing import NamedTuple

from stream_svm.log.failures import KeyMissing, TooLarge
from stream_svm.log.interface import Log, config_if_allowed
from stream_svm.service.config import Config

_SMALLEST_GUESS = 1024
_FRAMING_BYTES = 160
"""A batch's header, and the lengths within one record and its headers."""


class RecordLimits(NamedTuple):
    """The defaults are Kafka's."""

    batch_bytes: int = 1_048_588
    compacted: bool = False

    @property
    def room(self) -> int:
        """For one record's key, value and headers. Compression can add a little to them."""
        return self.batch_bytes - self.batch_bytes // 200 - _FRAMING_BYTES

    def after(self, error: Exception) -> "RecordLimits":
        """A better guess, if the error is a topic's refusal of a record."""
        if isinstance(error, TooLarge) and self.batch_bytes > 2 * _SMALLEST_GUESS:
            return self._replace(batch_bytes=self.batch_bytes // 2)
        return self._replace(compacted=self.compacted or isinstance(error, KeyMissing))


class OutputLimits(NamedTuple):
    predictions: RecordLimits
    dead_letters: RecordLimits

    @property
    def batch_bytes(self) -> int:
        return min(self.predictions.batch_bytes, self.dead_letters.batch_bytes)


def output_limits(log: Log, config: Config, guess: RecordLimits) -> OutputLimits:
    """`guess` supplies any setting that the cluster does not report."""

    def limits(topic: str) -> RecordLimits:
        told = config_if_allowed(log, topic)
        size, policy = told.get("max.message.bytes", guess.batch_bytes), told.get("cleanup.policy")
        compacted = guess.compacted if policy is None else "compact" in policy
        return RecordLimits(min(int(size), log.record_limit), compacted)

    return OutputLimits(limits(config.output), limits(config.names.dead_letters))
