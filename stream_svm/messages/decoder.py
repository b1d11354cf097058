"""The decoder: a quick pass over the batch, then a careful one over whatever that left."""

from collections.abc import Sequence
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from stream_svm.errors import Fault, Reason
from stream_svm.limits import MAX_KEY_BYTES, MAX_MESSAGE_BYTES, NO_TIME
from stream_svm.messages import decimals
from stream_svm.messages.envelopes import Envelope
from stream_svm.messages.faults import Unusable, kind_of
from stream_svm.messages.keys import key_id, plain_ids
from stream_svm.messages.parsing import Schemas, is_framed, parse_envelope, parse_json
from stream_svm.messages.parts import Id, Parts, Splitter
from stream_svm.messages.quick import Columns, QuickReader, absent
from stream_svm.messages.times import parse_time, time_zone
from stream_svm.options import Fields, ModelOptions

Values = Sequence[bytes | None]


class Messages(NamedTuple):
    """A decoded batch. Each column has one entry for each value.

    A value that is faulty, or skipped as tombstones and deletions are, has None in every list.
    """

    ids: list[Id]
    features: list[Any]
    """A dict or a list, unchecked inside. None for a message that has only a label."""
    labels: list[Any]
    weights: list[float | None]
    times: NDArray[np.int64] | None
    """Milliseconds since 1970, or NO_TIME. None without a time field."""
    kept: list[dict[str, Any] | None] | None
    """The value at each path to keep. None without such paths."""
    faults: dict[int, Fault]
    """By position."""
    value_bytes: int
    """A little over the size of all the values."""


class Decoder:
    """Reads records. A record's outcome depends on that record alone, and threads may share one.

    `options` says which features the user has declared, so that they are not second-guessed.
    """

    def __init__(
        self, fields: Fields, registry: Schemas | None = None, options: ModelOptions | None = None
    ) -> None:
        self._envelope = Envelope(fields)
        self._registry = registry
        self._declared = {*options.text, *options.categorical, *options.ignore} if options else ()
        self._splitter = Splitter(fields)
        self._quick = (
            QuickReader(fields) if QuickReader.can_read(fields) and not fields.time else None
        )
        self._time, self._zone = fields.time, time_zone(fields.timezone)

    def decode(self, values: Values, keys: Values = ()) -> Messages:
        """Raises nothing for any bytes, but passes on the registry's Unavailable and Fatal."""
        size = _size(values)
        faults = _too_large(keys, _size(keys), "key", MAX_KEY_BYTES)
        faults |= _too_large(values, size, "value", MAX_MESSAGE_BYTES)
        if faults:
            values = [None if i in faults else value for i, value in enumerate(values)]
        columns = self._quick.read(values) if self._quick else Columns.all_doubtful(len(values))
        dropped = self._read_doubtful(values, columns, faults)
        if any(keys) and not all(columns.ids):
            dropped |= self._take_ids_from_keys(values, keys, columns.ids, dropped, faults)
        times = self._times(values, dropped, faults) if self._time else None
        for i in dropped:
            for column in columns[:4]:
                column[i] = None
        return Messages(*columns[:4], times, None, faults, size)

    def _times(self, values: Any, dropped: set[int], faults: dict[int, Fault]) -> Any:
        times = np.full(len(values), NO_TIME)
        for i in {*range(len(values))} - dropped:
            parts: Any = self._read(values[i])
            if (time := parse_time(parts.time, self._zone)) is not None:
                times[i] = time
            elif parts.time is not None or parts.features is not None:
                faults[i] = Fault(Reason.BAD_TIME, "the time is missing or unreadable")
                dropped.add(i)
        return times

    def _read_doubtful(
        self, values: Values, columns: Columns, faults: dict[int, Fault]
    ) -> set[int]:
        """Fills in the doubtful entries, and returns the positions that hold no message."""
        ids, features, labels, weights = columns[:4]
        dropped = set()
        for i in sorted(columns.doubtful):
            try:
                if (value := values[i]) is not None and (parts := self._read(value)):
                    ids[i], features[i], labels[i], weights[i] = parts[:4]
                    continue
            except Unusable as unusable:
                faults[i] = unusable.fault
            dropped.add(i)
        return dropped

    def _read(self, value: bytes) -> Parts | None:
        framed = is_framed(value)
        if not framed:
            record = parse_envelope(value) if self._envelope.connect else parse_json(value)
        elif self._registry:
            record = self._registry.read(value)
        else:
            raise Unusable(
                Reason.BAD_SCHEMA,
                "the value is framed for a schema registry; set --schema-registry",
            )
        if type(record) is not dict:
            raise Unusable(Reason.MALFORMED, f"the value is {kind_of(record)}, not an object")
        parts = self._splitter.split(record)
        if (
            parts
            and self._envelope.debezium
            and not framed
            and type(record.get("schema")) is not dict
        ):
            return parts._replace(features=decimals.without_schema(parts.features, self._declared))
        return parts

    def _take_ids_from_keys(
        self,
        values: Values,
        keys: Values,
        ids: list[Id],
        dropped: set[int],
        faults: dict[int, Fault],
    ) -> set[int]:
        """Fills in the missing ids, and returns the positions whose key cannot be one."""
        if plain := plain_ids(keys):
            ids[:] = [key if id_ is None else id_ for id_, key in zip(ids, plain, strict=True)]
            return set()
        refused = {}
        for i in absent(ids):
            if i not in dropped and (key := keys[i]):
                # A binary number starts with a zero byte too, so trust a frame only beside another.
                registry = self._registry if is_framed(values[i] or b"") else None
                try:
                    ids[i] = key_id(key, registry)
                except Unusable as unusable:
                    refused[i] = unusable.fault
        faults |= refused
        return set(refused)


def _size(column: Values) -> int:
    """A little over the total. Encoding is twice as fast as adding up the lengths."""
    return len(msgpack.encode(column))


def _too_large(column: Values, total: int, what: str, limit: int) -> dict[int, Fault]:
    if total <= limit or max(map(length_hint, column)) <= limit:
        return {}
    return {
        i: Fault(Reason.TOO_LARGE, f"the {what} has {size:,} bytes; the limit is {limit:,}")
        for i, size in enumerate(map(length_hint, column))
        if size > limit
    }
