"""Reads ordinary JSON into a column for each path of the layout.

It refuses nothing: a record that is not plainly a good one is left unread, for `RecordReader`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, count, groupby, permutations, repeat
from operator import is_
from typing import Any, Literal

import msgspec
import numpy as np

from stream_svm.compiled.strings import ByteStrings
from stream_svm.compiled.wire import FIXARRAY, FIXMAP, NIL, decode_items
from stream_svm.messages import debezium, decimals
from stream_svm.messages.faults import Unusable
from stream_svm.messages.kept import are_publishable, publishable
from stream_svm.messages.layout import Layout, is_among
from stream_svm.messages.parsing import ConnectSchema, connect_schema
from stream_svm.messages.transcoder import COPY, CUT, FORBID, SHARE, Keys, Transcoder

Columns = dict[str, list[Any]]

_REFUSALS = (msgspec.DecodeError, ValueError, TypeError, RecursionError, Unusable)
_MAY_BE_FEATURES = np.isin(np.arange(256), [*range(FIXMAP, 0xA0), *range(0xDC, 0xE0), NIL])
"""By a value's first byte: whether it is a map, an array or nil."""


class Projection:
    def __init__(self, layout: Layout) -> None:
        self._layout, features = layout, layout.features
        types = {path: part.annotation() for part, path in layout.parts}
        types |= dict.fromkeys(layout.deleted, Literal["false"] | None)
        self._checks = {path: _checker(kind) for path, kind in types.items()}
        self._paths = paths = list(dict.fromkeys([*types, *layout.kept.values()]))
        inside = [path for path in paths if is_among(path, features)]
        others = [features] * bool(features) + ["schema"] * layout.connect
        outside = [path for path in paths + others if path not in inside]
        self.suits = not (
            {".", *others} & {*paths}
            or len(types) < len(layout.parts) + len(layout.deleted)
            or any(is_among(a, b) for a, b in permutations(outside, 2))
            or any(_keys(path)[:-1] != _keys(features) for path in inside)
        )
        """Whether it can read this layout: not if paths overlap, or lead deep into the features."""
        actions = dict.fromkeys(map(_keys, paths + others), COPY)
        actions |= {_keys(path): CUT for path in inside if path in layout.taken + layout.deleted}
        if layout.connect and self.suits:
            actions["schema",] = SHARE
        dotted = chain.from_iterable(map(_with_dotted_key, actions))
        self._transcoder = Transcoder(dict.fromkeys(dotted, FORBID) | actions)

    def read(self, values: ByteStrings, opaque: bool = False) -> tuple[Columns, set[int]]:
        """A column for each name in `RecordReader`'s rows, and the positions left unread."""
        layout, (packed, refused) = self._layout, self._transcoder.read(values)
        unread = set(refused.nonzero()[0].tolist())
        found = {path: _decoded(packed[_keys(path)]) for path in self._paths}
        schemas = _schemas(packed["schema",]) if layout.connect else {}
        if layout.features:
            as_is = opaque and not (layout.debezium or any(s.fix for s in schemas.values()))
            features, lacking = self._features(packed[_keys(layout.features)], as_is, unread)
            found[layout.features] = features
        else:
            features, lacking = [None] * len(values), list(absent(found[layout.parts[0][1]]))
        _decode_decimals(schemas, found, layout.features, unread)
        if layout.may_be_table and debezium.may_hold_placeholder(_bytes_of(values)):
            each = (value or b"" for value in values)
            unread.update(compress(count(), map(debezium.may_hold_placeholder, each)))
        if layout.debezium and sum(map(len, schemas)) < len(values):
            rows = [item.values() if type(item) is dict else item or () for item in features]
            if decimals.is_nested(chain.from_iterable(rows)):
                unread.update(compress(count(), map(decimals.is_nested, rows)))

        checked = found | {
            path: check(found[path], unread)
            for path, check in self._checks.items()
            if packed[_keys(path)].starts.any()
        }
        columns = {part.name: checked[path] for part, path in layout.parts}
        if layout.time:
            columns["time"] = _spell_times(schemas, layout.time, columns["time"], unread)
        for rows_of_schema, schema in schemas.items():
            if any(map(schema.time_types, layout.datetimes)):
                unread.update(rows_of_schema)
        labels = columns.get("label", columns["id"])
        unread.update(compress(lacking, map(is_, map(labels.__getitem__, lacking), repeat(None))))
        if layout.kept:
            kept = zip(*(found[path] for path in layout.kept.values()), strict=True)
            columns["kept"] = named = list(map(dict, map(zip, repeat(layout.kept), kept)))
            if not are_publishable(named):
                columns["kept"] = _each(map(publishable, named), unread)
        return columns | {"features": features}, unread

    def _features(
        self, packed: ByteStrings, as_is: bool, unread: set[int]
    ) -> tuple[Any, list[int]]:
        """The column, and the positions that have no features or empty ones."""
        first = packed.data[packed.starts]
        unread.update((~_MAY_BE_FEATURES[first]).nonzero()[0].tolist())
        nothing = (first == NIL) | ~_MAY_BE_FEATURES[first]
        if self._layout.taken:
            nothing |= first == FIXMAP
        packed.starts[nothing], packed.sizes[nothing] = 0, 1
        lacking = (nothing | (first == FIXMAP) | (first == FIXARRAY)).nonzero()[0].tolist()
        return (packed if as_is else _decoded(packed)), lacking


def _decoded(packed: ByteStrings) -> list[Any]:
    if not packed.starts.any():
        return [None] * len(packed)
    return decode_items(ByteStrings.gathered([packed]).data.data, len(packed))


def _bytes_of(values: ByteStrings) -> bytes:
    """The stretch of the buffer that holds all the values."""
    start = values.starts.min(initial=len(values.data))
    return values.data[start : (values.starts + values.sizes).max(initial=0)].tobytes()


def absent(column: Iterable[object]) -> Iterator[int]:
    """The positions that hold None."""
    return compress(count(), map(is_, column, repeat(None)))


def _each(results: Iterator[Any], unread: set[int], start: int = 0) -> list[Any]:
    """The results of a `map`. One that raises becomes None, and its position joins `unread`."""
    done: list[Any] = []
    while True:
        try:
            done.extend(results)
            return done
        except _REFUSALS:
            unread.add(start + len(done))
            done.append(None)


def _checker(kind: Any) -> Callable[[list[Any], set[int]], list[Any]]:
    """Checks a column. It is put in a struct, whose type msgspec compiles only once."""
    shape: Any = msgspec.defstruct("Column", [("values", list[kind])], array_like=True)

    def check_one(value: Any) -> Any:
        return msgspec.convert([[value]], shape).values[0]

    def check(column: list[Any], unread: set[int]) -> Any:
        try:
            return msgspec.convert([column], shape).values
        except _REFUSALS:
            return _each(map(check_one, column), unread)

    return check


def _schemas(column: ByteStrings) -> dict[range, ConnectSchema]:
    """Each run of records that have the same Connect schema."""
    end, schemas = 0, {}
    for _, same in groupby(column.starts.tolist()):
        packed, rows = column[end] or b"", range(end, end := end + len(list(same)))
        if FIXMAP <= packed[0] < FIXARRAY or packed[0] in b"\xde\xdf":
            schemas[rows] = connect_schema(packed, msgspec.msgpack.decode)
    return schemas


def _decode_decimals(
    schemas: dict[range, ConnectSchema], found: Columns, features: str, unread: set[int]
) -> None:
    for rows, schema in schemas.items():
        for path, column in found.items():
            keys = _keys(path)
            if keys[:1] == ("payload",) and (fix := decimals.fix_at(schema.fix, keys[1:])):
                own = slice(rows.start, rows.stop)
                column[own] = _each(map(fix, column[own]), unread, rows.start)
                for i in rows if path == features else ():
                    if type(column[i]) in (int, float):  # They were one decimal.
                        column[i] = None
                        unread.add(i)


def _spell_times(
    schemas: dict[range, ConnectSchema], path: str, column: list[Any], unread: set[int]
) -> list[Any]:
    """A copy with the times as text where a schema gives their type. `--keep` needs the old."""
    if dict in set(map(type, column)):
        unread.update(compress(count(), map(decimals.has_own_scale, column)))
    column = column.copy()
    for rows, schema in schemas.items():
        if time_type := schema.time_types(path):
            column[rows.start : rows.stop] = map(time_type.spell, column[rows.start : rows.stop])
    return column


def _keys(path: str) -> Keys:
    return () if path == "." else tuple(path.split("."))


def _with_dotted_key(keys: Keys) -> Iterator[Keys]:
    """The other ways for a record to start that path: "a.b" may be one key."""
    for start in range(len(keys)):
        for end in range(start + 2, len(keys) + 1):
            yield (*keys[:start], ".".join(keys[start:end]))
