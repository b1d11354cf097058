"""Decodes a batch of ordinary JSON messages without running a line of Python for each.

It judges nothing. Whatever is unusual is marked as doubtful, and read again by the careful path.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, repeat
from operator import attrgetter, is_
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from stream_svm.limits import MAX_ID_LENGTH, MAX_LABEL_LENGTH, MAX_WEIGHT
from stream_svm.messages.parts import LARGEST_INT, SMALLEST_INT, Id, Path, split_path
from stream_svm.options import Fields

_Int = Annotated[int, Meta(ge=SMALLEST_INT, le=LARGEST_INT)]
_TYPES: dict[str, Any] = {
    "id": _Int | Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | None,
    "label": bool | _Int | float | Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)] | None,
    "weight": Annotated[float, Meta(ge=0, le=MAX_WEIGHT)] | None,
}
_REFUSALS = (msgspec.MsgspecError, ValueError, TypeError, RecursionError)


class Columns(NamedTuple):
    """One entry for each value. Entries at the `doubtful` positions mean nothing."""

    ids: list[Id]
    features: list[Any]
    labels: list[Any]
    weights: list[float | None]
    doubtful: set[int]


class QuickReader:
    def __init__(self, fields: Fields) -> None:
        self._features = split_path(fields.features)
        depth = len(self._features)
        paths = {part: split_path(getattr(fields, part)) for part in _TYPES}
        self._inside = {
            part: path[depth:] for part, path in paths.items() if path[:depth] == self._features
        }
        self._outside = {part: path for part, path in paths.items() if part not in self._inside}
        leaves = {path: _TYPES[part] for part, path in self._outside.items()}
        leaves[self._features] = dict if self._inside else dict | list | None
        every = [*paths.values(), self._features]
        self._usable = not any(
            a[: len(b)] == b for b in paths.values() for a in every if a is not b
        )
        shape = _shape(leaves) if self._usable else dict
        self._decode = msgspec.json.Decoder(shape).decode
        self._blank = shape()

    def read(self, values: Sequence[bytes | None]) -> Columns:
        if not self._usable:
            size = len(values)
            return Columns(
                [None] * size, [None] * size, [None] * size, [None] * size, {*range(size)}
            )
        doubtful: set[int] = set()
        records = _each(map(self._decode, values), self._blank, doubtful)  # type: ignore[arg-type]
        features = _column(records, self._features)
        found = {part: _column(records, path) for part, path in self._outside.items()}
        for part, path in self._inside.items():
            found[part] = _checked(_take(features, path, doubtful), _TYPES[part], doubtful)
        if self._inside and not all(features):
            features = [item or None for item in features]
        return Columns(found["id"], features, found["label"], found["weight"], doubtful)


def absent(column: Iterable[object]) -> Iterator[int]:
    """The positions that hold None."""
    return compress(count(), map(is_, column, repeat(None)))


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


def _shape(leaves: dict[Path, Any]) -> Any:
    """The type that holds the given types at the given paths, and skips all other fields."""
    if () in leaves:
        return leaves[()]
    members: dict[str, tuple[Any, Any]] = {}
    for key in dict.fromkeys(path[0] for path in leaves):
        below = {path[1:]: kind for path, kind in leaves.items() if path[0] == key}
        kind = _shape(below)
        factory = kind if isinstance(kind, type) else None
        members[key] = kind, msgspec.field(default_factory=factory) if factory else None
    for path in leaves:
        for length in range(2, len(path) + 1):
            members[".".join(path[:length])] = msgspec.UnsetType, msgspec.UNSET
    return msgspec.defstruct(
        "Record",
        [(_attribute(key), *member) for key, member in members.items()],
        rename={_attribute(key): key for key in members},
        gc=False,
    )


def _attribute(key: str) -> str:
    return "f" + key.encode(errors="replace").hex()


def _column(records: list[Any], path: Path) -> list[Any]:
    return list(map(attrgetter(".".join(map(_attribute, path))), records)) if path else records


def _take(holders: list[Any], path: Path, doubtful: set[int]) -> list[Any]:
    """Removes the value at a path from each object."""
    if len(path) > 1:
        doubtful.update(range(len(holders)))
        return [None] * len(holders)
    return list(map(dict.pop, holders, repeat(path[0]), repeat(None)))


def _checked(column: list[Any], kind: Any, doubtful: set[int]) -> list[Any]:
    try:
        return msgspec.convert(column, list[kind])
    except _REFUSALS:
        return _each(map(msgspec.convert, column, repeat(kind)), None, doubtful)
