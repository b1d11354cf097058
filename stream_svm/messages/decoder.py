"""The decoder: from bytes to records, from records to checked parts, and from those to columns."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_svm.compiled.strings import ByteStrings
from stream_svm.errors import Fault, Reason
from stream_svm.limits import MAX_KEY_BYTES, MAX_MESSAGE_BYTES, MAX_WEIGHT, NO_TIME
from stream_svm.messages.base64_watch import Base64Watch
from stream_svm.messages.faults import Unusable, quote
from stream_svm.messages.headers import Headers, framed, header_faults
from stream_svm.messages.ignored import unused_fields
from stream_svm.messages.keys import key_id, plain_ids
from stream_svm.messages.layout import Layout
from stream_svm.messages.parsing import Schemas, frame_of
from stream_svm.messages.parts import TIME, Id
from stream_svm.messages.projection import Columns, Projection, absent
from stream_svm.messages.records import RecordReader
from stream_svm.messages.times import TimeReader, time_zone
from stream_svm.options import Fields, ModelOptions

logger = logging.getLogger(__name__)

Values = Sequence[bytes | None]
Dropped = dict[int, Fault | None]
"""The rows that hold no message, each with its fault, or None if it is skipped."""
_PACKED_NONE = msgpack.encode(None)


class Messages(NamedTuple):
    """A decoded batch. Each column has one entry for each value.

    A value that is faulty, or skipped as tombstones and deletions are, has None in every list.
    """

    ids: list[Id]
    features: Sequence[Any]
    """A dict or a list, unchecked inside. None for a message that has only a label.

    If they are `opaque`, any of these may be bytes of MessagePack instead.
    """
    labels: list[Any]
    weights: list[float | None]
    times: NDArray[np.int64] | None
    """Milliseconds since 1970, or NO_TIME. None without a time field."""
    kept: list[dict[str, Any] | None] | None
    """The value at each path to keep. None without such paths."""
    faults: dict[int, Fault]
    """By position."""


class Decoder:
    """Reads records. A record's outcome depends on that record alone, and threads may share one.

    `options` says which features the user has declared, so that they are not second-guessed.
    With it, any other feature that seems to hold base64 decimals is warned of.
    """

    def __init__(
        self, fields: Fields, registry: Schemas | None = None, options: ModelOptions | None = None
    ) -> None:
        declared = (
            {*options.text, *options.categorical, *options.ignore, *options.per} if options else ()
        )
        self._fields, self._registry, self._options = fields, registry, options or ModelOptions()
        self._layout = Layout(fields, self._options)
        if options and self._layout.notice:
            logger.warning("%s", self._layout.notice)
        ignored, compact = unused_fields(self._options), not self._options.legacy_input
        self._projection = Projection(self._layout)
        self._reader = RecordReader(fields, self._layout, registry, declared, ignored)
        self._time_reader = TimeReader(fields.time, time_zone(fields.timezone), compact)
        self._watch = Base64Watch({*declared, *options.entity}) if options else None
        self.features_field, self.time_field = fields.features, fields.time
        self.label_value = None if fields.features else fields.label_value

    def for_model(self, options: ModelOptions) -> "Decoder":
        """The decoder for a stored model, which, if it is old, reads its input as it used to."""
        return self._legacy if options.legacy_input and not self._options.legacy_input else self

    @cached_property
    def _legacy(self) -> "Decoder":
        return Decoder(self._fields, self._registry, replace(self._options, legacy_input=True))

    def decode(
        self,
        values: Values,
        keys: Values = (),
        *,
        needs_time: bool = True,
        headers: Headers = (),
        topic: str = "",
        opaque: bool = False,
    ) -> Messages:
        """Raises nothing for any bytes, but passes on the registry's Unavailable and Fatal.

        Without `needs_time`, a message that lacks its time has NO_TIME instead of a fault. The
        `headers` may hold schema ids, and the `topic` tells the registry in which context to look.
        Features that will only be packed can be `opaque`: they may then come packed already.
        """
        values = ByteStrings.of(values)
        # Each step adds the rows that it refuses to `dropped`, where a row's first entry stands.
        dropped = _too_large(ByteStrings.of(keys), "key", MAX_KEY_BYTES)
        dropped |= _too_large(values, "value", MAX_MESSAGE_BYTES)
        headers = headers if self._registry else ()
        if any(headers):
            each = values.tolist()
            dropped = {**header_faults(each, headers), **dropped}
            values = ByteStrings.of(_replaced(each, framed(each, headers, "value")))
        if dropped:
            values = ByteStrings.of(_replaced(values.tolist(), dict.fromkeys(dropped)))
        parts = self._parts(values, topic, dropped, opaque)
        ids = self._ids(parts["id"], values, keys, headers, topic, dropped)
        if self._watch:
            self._watch.observe(parts["features"], int(values.sizes.sum()))
        if not self._fields.features:
            parts |= self._label_parts(parts, ids, dropped)
        times = self._times(parts, needs_time, dropped) if self._fields.time else None

        blanks = dict.fromkeys(dropped)
        return Messages(
            _replaced(ids, blanks),
            _replaced(parts["features"], blanks),
            _replaced(parts["label"], blanks),
            _replaced(parts["weight"], blanks),
            times,
            _replaced(parts["kept"], blanks) if self._fields.keep else None,
            {i: fault for i, fault in sorted(dropped.items()) if fault},
        )

    def _parts(self, values: ByteStrings, topic: str, dropped: Dropped, opaque: bool) -> Columns:
        """The projection reads what it can, and the record reader the rest."""
        if self._projection.suits:
            columns, unread = self._projection.read(values, opaque)
        else:
            columns, unread = (
                dict.fromkeys(self._reader.names, [None] * len(values)),
                {*range(len(values))},
            )
        if not unread:
            return columns
        subject = f"{topic}-value" if topic else None
        each = values.tolist()
        rows = _read_each(lambda i: self._reader.read(each[i], subject), sorted(unread), dropped)
        return {
            name: _replaced(column, {i: row.get(name) for i, row in rows.items()})
            for name, column in columns.items()
        }

    def _ids(
        self,
        own: list[Id],
        values: Values,
        keys: Values,
        headers: Headers,
        topic: str,
        dropped: Dropped,
    ) -> list[Id]:
        """The record key stands in for a missing id."""
        if all(own) or not any(keys := list(keys)):
            return own
        with_frames, subject = framed(keys, headers, "key"), f"{topic}-key" if topic else None
        if not with_frames and (plain := plain_ids(keys)):
            return [key if id_ is None else id_ for id_, key in zip(own, plain, strict=True)]

        def from_key(i: int) -> Id:
            key = with_frames.get(i) or keys[i] or b""
            # A binary number starts with a zero byte too, so trust that only beside another frame.
            trusted = i in with_frames or (
                key[0] == 0 and frame_of(key) and frame_of(values[i] or b"")
            )
            return key_id(key, self._registry if trusted else None, subject)

        return _replaced(own, _read_each(from_key, (i for i in absent(own) if keys[i]), dropped))

    def _label_parts(self, parts: Columns, ids: list[Id], dropped: Dropped) -> Columns:
        """The labels and weights of a label topic. Each needs an id, and a label or weight 0."""
        fields, nothing = self._fields, [None] * len(ids)
        labels, weights = parts.get("label", nothing), parts.get("weight", nothing)
        if fields.label_value is not None:
            labels = [fields.label_value if label is None else label for label in labels]
        if (factor := fields.label_weight) is not None:
            weights = [factor if own is None else min(factor * own, MAX_WEIGHT) for own in weights]
        named = fields.columns or fields
        no_label = f"no label in {quote(named.label)}; set --label-field, or --label-value"
        no_id = f"no id in {quote(named.id)} and no record key; set --label-id-field"
        for i in absent(labels):
            if weights[i] != 0:
                dropped.setdefault(i, Fault(Reason.NO_FEATURES, no_label))
        for i in absent(ids):
            dropped.setdefault(i, Fault(Reason.BAD_ID, no_id))
        return {"label": labels, "weight": weights}

    def _times(self, parts: Columns, needed: bool, dropped: Dropped) -> NDArray[np.int64]:
        """Among examples, a late label may lack its time."""
        written, fields = parts["time"], self._fields
        times = self._time_reader.read_all(written)
        untimed = list(absent(times))
        option = "--time-field" if fields.features else "--label-time-field"
        name = quote((fields.columns or fields).time)
        for i in untimed:
            if (value := written[i]) is not None:
                detail = f"the time in {name} is {self._time_reader.refusal(value)}"
                dropped.setdefault(i, Fault(TIME.reason, f"{detail} (see {option})"))
            elif needed and (
                parts["features"][i] not in (None, _PACKED_NONE) or not fields.features
            ):
                detail = f"no time in {name}; if it is elsewhere, set {option}"
                dropped.setdefault(i, Fault(TIME.reason, detail))
        return np.array(_replaced(times, dict.fromkeys([*untimed, *dropped], NO_TIME)), np.int64)


def _read_each(read: Callable[[int], Any], rows: Iterable[int], dropped: Dropped) -> dict[int, Any]:
    """What is read from each row. One that is refused, or gives nothing, is dropped."""
    results = {}
    for i in rows:
        try:
            if i not in dropped and (result := read(i)) is not None:
                results[i] = result
            else:
                dropped.setdefault(i, None)
        except Unusable as unusable:
            dropped[i] = unusable.fault
    return results


def _replaced(column: list[Any], changes: dict[int, Any]) -> list[Any]:
    """The column with other values at some positions. The one given is left as it is."""
    if changes:
        column = list(column)
        for i, value in changes.items():
            column[i] = value
    return column


def _too_large(column: ByteStrings, what: str, limit: int) -> Dropped:
    if len(column.data) <= limit:
        return {}
    return {
        i: Fault(
            Reason.TOO_LARGE, f"the {what} has {column.sizes[i]:,} bytes; the limit is {limit:,}"
        )
        for i in (column.sizes > limit).nonzero()[0].tolist()
    }
