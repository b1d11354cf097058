"""Decodes a batch of ordinary JSON messages with one typed call of msgspec for each.

It judges nothing. Whatever is unusual is marked as doubtful, and read again by the careful path.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, permutations, repeat
from operator import attrgetter, is_, not_
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from stream_svm.limits import MAX_ID_LENGTH, MAX_LABEL_LENGTH, MAX_WEIGHT
from stream_svm.messages.envelopes import Envelope
from stream_svm.messages.parts import DELETED, LARGEST_INT, SMALLEST_INT, Id, is_among
from stream_svm.options import Fields

Path = tuple[str, ...]

_Int = Annotated[int, Meta(ge=SMALLEST_INT, le=LARGEST_INT)]
_TYPES: dict[str, Any] = {
    "id": _Int | Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | None,
    "label": bool | _Int | float | Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)] | None,
    "weight": Annotated[float, Meta(ge=0, le=MAX_WEIGHT)] | None,
    "deleted": Literal["false"] | None,
    "schema": msgspec.Raw,
}
# Spelled out, because the interpreter reads a named attribute three times as fast as `attrgetter`.
_COLUMNS: dict[str, Callable[[Iterable[Any]], list[Any]]] = {
    "id": lambda records: [record.id for record in records],
    "features": lambda records: [record.features for record in records],
    "label": lambda records: [record.label for record in records],
    "weight": lambda records: [record.weight for record in records],
    "schema": lambda records: [record.schema for record in records],
}
_NEEDS_ESCAPING = re.compile(r'["\\\x00-\x1f\ud800-\udfff]')
_REFUSALS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)


class Columns(NamedTuple):
    """One entry for each value. Entries at the `doubtful` positions mean nothing."""

    ids: list[Id]
    features: list[Any]
    labels: list[Any]
    weights: list[float | None]
    doubtful: set[int]

    @classmethod
    def all_doubtful(cls, size: int) -> "Columns":
        return cls([None] * size, [None] * size, [None] * size, [None] * size, {*range(size)})


class QuickReader:
    """Compiles the field paths into one msgspec type.

    A part that sits among the features is popped from their dict. Any other is a typed field.
    """

    def __init__(self, fields: Fields) -> None:
        self._envelope = Envelope(fields)
        paths = {"id": fields.id, "label": fields.label, "weight": fields.weight}
        among = {part for part, path in paths.items() if is_among(path, fields.features)}
        self._inside = {part: _split(paths[part])[-1] for part in among}
        self._outside = {part: _split(paths[part]) for part in paths.keys() - among}
        self._outside["features"] = _split(fields.features)
        if among:
            self._inside["deleted"] = DELETED
        if self._envelope.connect:
            self._outside["schema"] = ("schema",)
        types = _TYPES | {"features": dict if among else dict | list | None}
        shape = _shape({path: part for part, path in self._outside.items()}, types)
        self._decode = msgspec.json.Decoder(shape).decode
        self._blank = shape()

    @staticmethod
    def can_read(fields: Fields) -> bool:
        """False for overlapping paths, parts nested deep among the features, and odd names."""
        scalars = [fields.id, fields.label, fields.weight]
        depth = len(_split(fields.features)) + 1
        return not (
            _NEEDS_ESCAPING.search("".join([*scalars, fields.features]))
            or any(a == b or is_among(a, b) for a, b in permutations([*scalars, "schema"], 2))
            or any(path == fields.features or is_among(fields.features, path) for path in scalars)
            or any(
                is_among(path, fields.features) and len(_split(path)) > depth for path in scalars
            )
        )

    def read(self, values: Sequence[Any]) -> Columns:
        doubtful: set[int] = set()
        records = _each(map(self._decode, values), self._blank, doubtful)
        found = {part: _column(records, part, path) for part, path in self._outside.items()}
        features = found["features"]
        self._envelope.review(features, found.get("schema", []), doubtful)
        for part, key in self._inside.items():
            popped = list(map(dict.pop, features, repeat(key), repeat(None)))
            found[part] = _checked(popped, _TYPES[part], doubtful)
        if not all(features):
            if self._inside:
                features = [item or None for item in features]
            if None in compress(found["label"], map(not_, features)):
                doubtful.update(i for i in absent(features) if found["label"][i] is None)
        return Columns(found["id"], features, found["label"], found["weight"], doubtful)


def absent(column: Iterable[object]) -> Iterator[int]:
    """The positions that hold None."""
    return compress(count(), map(is_, column, repeat(None)))


def _split(dotted: str) -> Path:
    return () if dotted == "." else tuple(dotted.split("."))


def _each(results: Iterator[Any], blank: object, doubtful: set[int]) -> list[Any]:
    """Drains a `map`, going on after each item that fails, so that one costs the rest nothing."""
    done: list[Any] = []
    while True:
        try:
            done.extend(results)
        except _REFUSALS:
            doubtful.add(len(done))
            done.append(blank)
        else:
            return done


def _checked(column: list[Any], kind: Any, doubtful: set[int]) -> list[Any]:
    try:
        return msgspec.convert(column, list[kind])
    except _REFUSALS:
        return _each(map(msgspec.convert, column, repeat(kind)), None, doubtful)


def _shape(parts: dict[Path, str], types: dict[str, Any]) -> Any:
    """The type that holds the parts at their paths, and skips all other fields."""
    if () in parts:
        return types[parts[()]]
    members: dict[str, tuple[Any, Any]] = {}
    for key in {path[0] for path in parts}:
        kind = _shape({path[1:]: part for path, part in parts.items() if path[0] == key}, types)
        members[key] = kind, msgspec.field(default_factory=kind) if isinstance(kind, type) else None
    for path in parts:
        for length in range(2, len(path) + 1):
            # No JSON value has this type, so a key with dots in it goes to the careful path.
            members[".".join(path[:length])] = _Nothing, None
    attributes = {key: parts.get((key,), _attribute(key)) for key in members}
    return msgspec.defstruct(
        "Record",
        [(attributes[key], *member) for key, member in members.items()],
        rename={attribute: key for key, attribute in attributes.items()},
        gc=False,
    )


class _Nothing:
    pass


def _attribute(key: str) -> str:
    return "key_" + key.encode().hex()


def _column(records: list[Any], part: str, path: Path) -> list[Any]:
    for key in path[:-1]:
        records = list(map(attrgetter(_attribute(key)), records))
    return _COLUMNS[part](records) if path else records
