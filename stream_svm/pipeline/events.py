"""Events: decoded records as columns, which can be cut, joined and reordered cheaply."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw

from stream_svm.compiled.arrays import Flags, Floats, Ints, Objects
from stream_svm.compiled.strings import ByteStrings
from stream_svm.errors import Fault, Reason
from stream_svm.features.packing import encode_all
from stream_svm.limits import NO_TIME
from stream_svm.messages import Decoder
from stream_svm.messages.calendar import add_calendar
from stream_svm.messages.faults import quote
from stream_svm.messages.headers import Headers
from stream_svm.messages.ignored import clear_ignored
from stream_svm.model import Model
from stream_svm.model.classes import Classes
from stream_svm.pipeline.keying import find_miskeyed

RECORD_OVERHEAD = 64
"""Counted on top of a value's bytes, so that a batch of tiny records is bounded too."""
_PIECE_BYTES = 120_000
"""Decoded, this much fits the processor's cache, and is encoded and freed while it is there."""
_OPAQUE_PIECE_BYTES = 1_000_000

Values = Sequence[bytes | None]


class Events(NamedTuple):
    """One entry for each record, usable or not."""

    topics: Ints
    """The input's number, among those of the command."""
    partitions: Ints
    offsets: Ints
    """In a file, the line."""
    timestamps: Ints
    sizes: Ints
    """About how many bytes the record takes."""

    usable: Flags
    faults: Objects
    """Why a record is not usable. None for one that is just skipped."""
    stated_times: Ints
    """The message's own time, or else its record's timestamp. NO_TIME if it is unusable."""
    times: Ints
    """The believed time. It is the stated one until the merge and the clock have judged it."""
    ids: Objects
    labels: Objects
    """None for an unlabelled example, and for a withdrawal: no features, and a weight of 0."""
    weights: Floats
    """NaN where the message has none."""
    kept: Objects
    headers: Objects
    """The record's own, or None. A dead letter copies them."""
    has_features: Flags
    miskeyed: Flags
    """With shards: whether the record's key is none of its `--entity` values."""

    keys: ByteStrings
    values: ByteStrings
    bounds: Ints
    data: bytes
    """Event i's packed features are `data[bounds[i]:bounds[i + 1]]`."""

    @property
    def length(self) -> int:
        return len(self.times)

    def placed(self, topic: int, partitions: Ints, offsets: Ints) -> "Events":
        """The same events, with where their records are."""
        topics = np.full(self.length, topic)
        return self._replace(topics=topics, partitions=partitions, offsets=offsets)

    def cut(self, start: int, end: int) -> "Events":
        """A run of the events, which shares their memory."""
        if end - start == self.length:
            return self
        columns = [column[start:end] for column in self[:-2]]
        return Events._make([*columns, self.bounds[start : end + 1], self.data])

    def take(self, rows: Ints) -> "Events":
        """The events in these rows, in memory of their own."""
        strings = [ByteStrings.gathered([column[rows]]) for column in self._strings()]
        return _events([column[rows] for column in self[:-4]], *strings)

    def _strings(self) -> tuple[ByteStrings, ...]:
        features = ByteStrings(self.data, self.bounds[:-1], self.bounds[1:] - self.bounds[:-1])
        return self.keys, self.values, features


def concatenate(parts: Sequence[Events]) -> Events:
    if len(parts) == 1:
        return parts[0]
    arrays = map(np.concatenate, zip(*(part[:-4] for part in parts), strict=True))
    strings = map(ByteStrings.gathered, zip(*map(Events._strings, parts), strict=True))
    return _events(list(arrays), *strings)


def _events(
    arrays: list[Any], keys: ByteStrings, values: ByteStrings, features: ByteStrings
) -> Events:
    bounds = np.append(features.starts, len(features.data))
    return Events._make([*arrays, keys, values, bounds, features.data.tobytes()])


def decode(
    decoder: Decoder,
    model: Model,
    values: Values,
    keys: Values = (),
    timestamps: Ints | None = None,
    needs_time: bool = True,
    headers: Headers = (),
    topic: str = "",
) -> Events:
    """Changes nothing and needs no lock. It passes on the errors of `Decoder.decode`."""
    count, options, decoder = len(values), model.options, decoder.for_model(model.options)
    check_keys = bool(options.entity and model.shards > 1 and keys)
    opaque = not (check_keys or options.time_field or options.datetime or options.ignore)
    values, keys = ByteStrings.of(values), ByteStrings.of(keys) or ByteStrings.nones(count)
    ids, labels, weights, features = [], [], [], []
    faults: dict[int, Fault] = {}
    timestamps = np.full(count, NO_TIME) if timestamps is None else timestamps
    times, sizes = timestamps.copy(), values.lengths + RECORD_OVERHEAD
    kept, miskeyed = _nones(count), np.zeros(count, np.bool_)
    for piece in _pieces(sizes, _OPAQUE_PIECE_BYTES if opaque else _PIECE_BYTES):
        messages = decoder.decode(
            values[piece],
            keys[piece],
            needs_time=needs_time,
            headers=headers[piece],
            topic=topic,
            opaque=opaque,
        )
        if messages.times is not None:
            np.copyto(times[piece], messages.times, where=messages.times != NO_TIME)
        if messages.kept is not None:
            kept[piece] = messages.kept
        if check_keys:
            miskeyed[piece] = find_miskeyed(options.entity, messages.features, keys[piece])
        if options.ignore:
            clear_ignored(options, messages.features)
        dated, undated = add_calendar(options, messages.features, times[piece])
        ids += messages.ids
        labels += messages.labels
        weights += messages.weights
        features.append(_packed(dated) if opaque else encode_all(dated))
        faults |= {piece.start + row: fault for row, fault in (messages.faults | undated).items()}

    packed = model.pack_encoded(b"".join(features), count)
    nowhere, has_features = np.zeros(count, np.int64), packed.has_features
    events = Events(
        topics=nowhere,
        partitions=nowhere,
        offsets=nowhere,
        timestamps=timestamps,
        sizes=sizes,
        usable=has_features.copy(),
        faults=_nones(count),
        stated_times=times,
        times=times,
        ids=_objects(ids),
        labels=_objects(labels),
        weights=np.full(count, np.nan)
        if weights.count(None) == count
        else np.array(weights, float),
        kept=kept,
        headers=_objects(headers) if any(headers) else _nones(count),
        has_features=has_features,
        miskeyed=miskeyed,
        keys=keys,
        values=values,
        bounds=packed.bounds,
        data=packed.data,
    )
    events.usable[~has_features] = np.not_equal(events.labels[~has_features], _nones(1))
    withdrawals = ~has_features & (events.weights == 0)
    events.usable[withdrawals], events.labels[withdrawals] = True, None
    if decoder.label_value is not None:
        faults |= _conflicts(events.labels.tolist(), decoder.label_value, Classes(options))
    for row, fault in (faults | packed.faults).items():
        events.usable[row], events.faults[row], events.labels[row] = False, fault, None
    events.times[~events.usable] = NO_TIME
    return events


def _packed(features: Sequence[Any]) -> bytes | memoryview:
    if isinstance(features, ByteStrings):
        return ByteStrings.gathered([features]).data.data
    return encode_all([Raw(each) if type(each) is bytes else each for each in features])


def _conflicts(labels: list[Any], value: str, classes: Classes) -> dict[int, Fault]:
    """The faults of the labels that name another class than their topic's fixed value."""
    own = {row: label for row, label in enumerate(labels) if label not in (None, value)}
    (fixed, *numbers), _ = classes.number_all([value, *own.values()])
    return {
        row: Fault(
            Reason.LABEL_CONFLICT,
            f"the message has the label {quote(str(label))}, but its input's labels are all "
            f"{quote(value)} (see --label-value, or value= in --label-input)",
        )
        for (row, label), number in zip(own.items(), numbers, strict=True)
        if number != fixed
    }


def _pieces(sizes: Ints, piece_bytes: int) -> Iterator[slice]:
    length = max(1, piece_bytes * len(sizes) // max(int(sizes.sum()), 1))
    return (slice(start, start + length) for start in range(0, len(sizes), length))


def _objects(column: Sequence[Any]) -> Objects:
    return np.fromiter(column, object, len(column))


def _nones(count: int) -> Objects:
    return np.empty(count, object)
