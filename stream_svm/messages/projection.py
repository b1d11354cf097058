"""Parses ordinary JSON into a struct made for the layout, with one call of msgspec.

It refuses nothing: a record that is not plainly a good one is left unread, for `RecordReader`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import chain, compress, count, groupby, permutations, repeat
from operator import getitem, is_, not_
from typing import Any, Literal

import msgspec

from stream_svm.compiled.strings import ByteStrings
from stream_svm.messages import debezium, decimals
from stream_svm.messages.faults import Unusable
from stream_svm.messages.kept import are_publishable, publishable
from stream_svm.messages.layout import Layout, is_among
from stream_svm.messages.lines import object_lines
from stream_svm.messages.parsing import ConnectSchema, connect_schema
from stream_svm.messages.same_keys import SameKeys, struct_for

Keys = tuple[str, ...]

_NEEDS_ESCAPING = re.compile(r'["\\\x00-\x1f\ud800-\udfff]')
_REFUSALS = (msgspec.DecodeError, ValueError, TypeError, RecursionError, Unusable)
_FEWEST_ALIKE, _FEWEST_KEYS = 4, 32
"""A struct pays for this many records or more, of this many keys or more."""


class Projection:
    """A path that leads among the features is read from their dict. Any other is a typed field."""

    def __init__(self, layout: Layout) -> None:
        self._layout, features, kept = layout, layout.features, layout.kept.values()
        types = {path: part.annotation() for part, path in layout.parts}
        types |= dict.fromkeys(layout.deleted, Literal["false"] | None)
        paths = list(dict.fromkeys([*types, *kept]))
        self._inside = {
            path: (dict.pop if path in layout.taken + layout.deleted else dict.get, _keys(path)[-1])
            for path in paths
            if is_among(path, features)
        }
        outside = {p: Any if p in kept else types[p] for p in paths if p not in self._inside}
        self._checks = {p: _checker(t) for p, t in types.items() if outside.get(p, Any) is Any}
        others = {features: dict if self._inside else dict | list | None} if features else {}
        others |= {"schema": msgspec.Raw} if layout.connect or layout.debezium else {}

        self.suits = not (
            _NEEDS_ESCAPING.search("".join([*paths, features]))
            or {".", *others} & {*paths}
            or len(types) < len(layout.parts) + len(layout.deleted)
            or any(is_among(a, b) for a, b in permutations([*outside, *others], 2))
            or any(_keys(path)[:-1] != _keys(features) for path in self._inside)
        )
        """False for odd names, overlapping paths, and paths deep among the features."""
        if self.suits:
            self._members = {_keys(path): kind for path, kind in (outside | others).items()}
            shape = _shape(self._members, [*self._members, *map(_keys, self._inside)])
            self._decoder, self._blank = msgspec.json.Decoder(shape), shape()
            self._getters = {path: _getter(_keys(path)) for path in outside | others}
        self._needs_dicts = bool(self._inside or "schema" in others or features in ("", "."))
        self._same: SameKeys | None = None
        """Those of the last records, if they had the same. It changes speed, never a result."""
        self._decoder_for = lru_cache(8)(self._new_decoder)

    def read(
        self, values: ByteStrings, opaque: bool = False
    ) -> tuple[dict[str, list[Any]], set[int]]:
        """A column for each name in `RecordReader`'s rows, and the positions left unread."""
        layout, unread, opaque = self._layout, set[int](), opaque and not self._needs_dicts
        found = self._parse_alike(values) if opaque else None
        if found is None:
            found = self._columns(self._parse(values, unread))
            if opaque and len(values) >= _FEWEST_ALIKE:
                self._same = self._same_keys(values, found[layout.features])
        features: list[Any] = found[layout.features] if layout.features else [None] * len(values)
        schemas = _schemas(found["schema"], unread) if layout.connect else {}
        _decode_decimals(schemas, found, unread)
        for path, (read, key) in self._inside.items():
            found[path] = list(map(read, features, repeat(key), repeat(None)))
        if layout.may_be_table and debezium.may_hold_placeholder(_bytes_of(values)):
            each = (value or b"" for value in values)
            unread.update(compress(count(), map(debezium.may_hold_placeholder, each)))
        if layout.debezium and sum(map(len, schemas)) < len(values):
            rows = [item.values() if type(item) is dict else item or () for item in features]
            if decimals.is_nested(chain.from_iterable(rows)):
                unread.update(compress(count(), map(decimals.is_nested, rows)))

        checked = found | {p: check(found[p], unread) for p, check in self._checks.items()}
        columns = {part.name: checked[path] for part, path in layout.parts}
        if layout.time:
            columns["time"] = _spell_times(schemas, layout.time, columns["time"], unread)
        for rows_of_schema, schema in schemas.items():
            if any(map(schema.time_types, layout.datetimes)):
                unread.update(rows_of_schema)
        if not all(held := features if layout.features else columns["id"]):
            if self._inside:
                gone = dict if layout.taken else _Missing
                features = [item or (None if isinstance(item, gone) else item) for item in features]
            if None in compress(labels := columns.get("label", held), map(not_, held)):
                unread.update(i for i in absent(labels) if not held[i])
        if layout.kept:
            kept = zip(*(found[path] for path in layout.kept.values()), strict=True)
            columns["kept"] = named = list(map(dict, map(zip, repeat(layout.kept), kept)))
            if not are_publishable(named):
                columns["kept"] = _each(map(publishable, named), None, unread)
        return columns | {"features": features}, unread

    def _columns(self, records: list[Any]) -> dict[str, list[Any]]:
        return {path: getter(records) for path, getter in self._getters.items()}

    def _parse(self, values: ByteStrings, unread: set[int]) -> list[Any]:
        """All at once, or one by one if any of them is not plainly good."""
        each: Iterator[Any] = iter(values)
        return _parse_all(self._decoder, values) or _each(
            map(self._decoder.decode, each), self._blank, unread
        )

    def _parse_alike(self, values: ByteStrings) -> dict[str, list[Any]] | None:
        """With structs for features, if they all have the keys that the last ones had."""
        same = self._same
        if not same or not (alike := same.count(values)):
            return None
        if not (records := _parse_all(self._decoder_for(same.keys), values)):
            return None
        found = self._columns(records)
        checked = alike == len(values) or alike == sum(map(bool, found[self._layout.features]))
        return found if checked else None

    def _same_keys(self, values: ByteStrings, features: list[Any]) -> SameKeys | None:
        first = next(filter(None, features), None)
        if type(first) is not dict or len(first) < _FEWEST_KEYS:
            return None
        if _NEEDS_ESCAPING.search("".join(first)):
            return None
        same = SameKeys(_keys(self._layout.features)[-1], list(first))
        return same if same.count(values) >= _FEWEST_ALIKE else None

    def _new_decoder(self, keys: Keys) -> msgspec.json.Decoder[Any]:
        members = self._members | {_keys(self._layout.features): struct_for(keys) | None}
        return msgspec.json.Decoder(_shape(members, list(members)))


def _parse_all(decoder: msgspec.json.Decoder[Any], values: ByteStrings) -> list[Any] | None:
    with suppress(*_REFUSALS):
        if (lines := object_lines(values)) and len(records := decoder.decode_lines(lines)) == len(
            values
        ):
            return records
    return None


def _bytes_of(values: ByteStrings) -> bytes:
    """The stretch of the buffer that holds all the values."""
    start = values.starts.min(initial=len(values.data))
    return values.data[start : (values.starts + values.sizes).max(initial=0)].tobytes()


def absent(column: Iterable[object]) -> Iterator[int]:
    """The positions that hold None."""
    return compress(count(), map(is_, column, repeat(None)))


def _each(results: Iterator[Any], blank: object, unread: set[int]) -> list[Any]:
    """Drains a `map`, going on after each item that fails, so that one costs the rest nothing."""
    done: list[Any] = []
    while True:
        try:
            done.extend(results)
            return done
        except _REFUSALS:
            unread.add(len(done))
            done.append(blank)


def _checker(kind: Any) -> Callable[[list[Any], set[int]], list[Any]]:
    """Checks a column. It is put in a struct, whose type msgspec compiles only once."""
    shape: Any = msgspec.defstruct("Column", [("values", list[kind])], array_like=True)

    def check_one(value: Any) -> Any:
        return msgspec.convert([[value]], shape).values[0]

    def check(column: list[Any], unread: set[int]) -> Any:
        try:
            return msgspec.convert([column], shape).values
        except _REFUSALS:
            return _each(map(check_one, column), None, unread)

    return check


def _schemas(column: list[Any], unread: set[int]) -> dict[range, ConnectSchema]:
    """Each run of records that have the same Connect schema."""
    end, schemas = 0, {}
    for schema, same in groupby(column):
        rows, text = range(end, end := end + len(list(same))), bytes(schema) or b"null"
        try:
            parsed = connect_schema(text)
        except Unusable:
            unread.update(rows)
        else:
            if text.startswith(b"{"):
                schemas[rows] = parsed
    return schemas


def _decode_decimals(
    schemas: dict[range, ConnectSchema], found: dict[str, list[Any]], unread: set[int]
) -> None:
    for rows, (fix, _) in schemas.items():
        for path, column in found.items():
            if fix and is_among(path + ".", "payload"):
                keys = _keys(path)[1:]
                unread.update(i for i in rows if not _is_fixed(fix, keys, column[i]))


def _spell_times(
    schemas: dict[range, ConnectSchema], path: str, column: list[Any], unread: set[int]
) -> list[Any]:
    """The times as text where a schema gives their type. The column itself may be kept."""
    if dict in set(map(type, column)):
        unread.update(compress(count(), map(decimals.has_own_scale, column)))
    column = column.copy()
    for rows, schema in schemas.items():
        if time_type := schema.time_types(path):
            column[rows.start : rows.stop] = map(time_type.spell, column[rows.start : rows.stop])
    return column


def _keys(path: str) -> Keys:
    return () if path == "." else tuple(path.split("."))


def _is_fixed(fix: decimals.Fix, keys: Keys, value: Any) -> bool:
    """A fix takes the whole payload, so the value is wrapped. True if it worked in place."""
    payload = value
    for key in reversed(keys):
        payload = {key: payload}
    try:
        return reduce(getitem, keys, fix(payload)) is value
    except _REFUSALS:
        return False


class _Missing(dict[str, Any]):
    """Stands for features that a record lacks, so that a path can be looked up among them."""


class _Nothing:
    """No JSON value has this type, so a record with such a member is left unread."""


def _shape(members: dict[Keys, Any], paths: list[Keys]) -> Any:
    """The type that holds the members, skips all else, and refuses a path as a key with dots."""
    if () in members:
        return members[()]
    fields: dict[str, tuple[Any, Any]] = {}
    for key in dict.fromkeys(keys[0] for keys in members):
        below = {keys[1:]: kind for keys, kind in members.items() if keys[0] == key}
        kind = _shape(below, [keys[1:] for keys in paths if keys[:1] == (key,)])
        has_default = isinstance(kind, type) and kind is not Any
        factory = _Missing if kind is dict else kind
        fields[key] = kind, msgspec.field(default_factory=factory) if has_default else None
    for keys in paths:
        fields |= {".".join(keys[:end]): (_Nothing, None) for end in range(2, len(keys) + 1)}
    named = [(_attribute(key), *field) for key, field in fields.items()]
    return msgspec.defstruct("Record", named, rename={_attribute(k): k for k in fields}, gc=False)


def _attribute(key: str) -> str:
    return "key_" + key.encode().hex()


def _getter(keys: Keys) -> Any:
    """Reads one column. Compiled, as a named attribute is three times as fast as `attrgetter`.

    The source holds only hexadecimal names, never the user's text.
    """
    member = ".".join(["record", *map(_attribute, keys)])
    return eval(f"lambda records: [{member} for record in records]" if keys else "list")
