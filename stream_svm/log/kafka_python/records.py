"""Reads the records that brokers take and kafka-python would stumble over, as Java reads them."""

from collections.abc import Iterator
from typing import Any

from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _records(batch: Any) -> Iterator[Any]:
    """A header name that is not UTF-8 would make the whole batch unreadable, at every fetch."""
    batch._maybe_uncompress()
    try:
        yield from iter(batch.__next__, None)
    except CorruptRecordError:
        batch._buffer = _LenientBytes(batch._buffer)
        yield from iter(batch.__next__, None)


DefaultRecordBatch.__iter__ = _records


def timestamps(records: list[Any]) -> list[int]:
    """A timestamp is its batch's plus a difference, and that sum is meant to wrap at 64 bits."""
    found = [record.timestamp for record in records]
    if min(found) < -(2**63) or max(found) >= 2**63:
        return [(timestamp + 2**63) % 2**64 - 2**63 for timestamp in found]
    return found
