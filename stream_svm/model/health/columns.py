"""Decodes a sample of packed examples into a column for each field.

A field is not a feature: a whole list or text is one field, and an ignored field is one too.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, repeat
from types import NoneType
from typing import Any, NamedTuple

from stream_svm.compiled.wire import decode_items
from stream_svm.features.walk import BY_TYPE, CATEGORICAL, IGNORE, NUMERIC, TEXT, deciding_path
from stream_svm.options import ModelOptions

FIELD_OPTIONS = {
    "numeric": NUMERIC,
    "categorical": CATEGORICAL,
    "text": TEXT,
    "ignore": IGNORE,
    "entity": CATEGORICAL,
    "per": CATEGORICAL,
    "datetime": TEXT,
}
"""How each option has its field read here. Times always move on, so only their length counts."""
_NUMBERS = {int, float, bool}


class FieldValues(NamedTuple):
    field: str
    places: Sequence[int]
    """Which examples of the sample have the field, in order."""
    values: Sequence[Any]
    types: set[type]


def columns_of(examples: list[bytes], fewest: int = 1) -> Iterator[FieldValues]:
    """Examples that are lists have the one field "". Nulls and objects are no values.

    Fields that fewer than `fewest` examples have may be left out.
    """
    decoded = decode_items(b"".join(examples), len(examples))
    return _flatten("", "", range(len(decoded)), decoded, fewest)


def _flatten(
    field: str, prefix: str, places: Sequence[int], values: Sequence[Any], fewest: int
) -> Iterator[FieldValues]:
    column = FieldValues(field, places, values, set(map(type, values)))
    yield only(column, column.types - {dict, NoneType})
    if dict in column.types:
        for key, members in _members(only(column, {dict}), fewest).items():
            path = prefix + spelling(key)
            yield from _flatten(path, f"{path}.", *members, fewest)


def _members(
    objects: FieldValues, fewest: int
) -> Mapping[Any, tuple[Sequence[int], Sequence[Any]]]:
    """For each key of a column of objects, the places that may have it and its values there."""
    _, places, values, _ = objects
    order = list(values[0])
    if all(map(order.__eq__, map(list, values))):  # A table can simply be transposed.
        transposed = zip(*map(dict.values, values), strict=True)
        return {key: (places, column) for key, column in zip(order, transposed, strict=True)}
    counts = Counter(chain.from_iterable(values))
    keys = [key for key, count in counts.items() if count >= fewest]
    if len(keys) * len(values) <= 2 * counts.total():  # Most have most keys, so ask each for all.
        return {key: (places, list(map(dict.get, values, repeat(key)))) for key in keys}
    members: dict[Any, tuple[list[int], list[Any]]] = {key: ([], []) for key in keys}
    for place, each in zip(places, values, strict=True):
        for key, value in each.items():
            if found := members.get(key):
                found[0].append(place)
                found[1].append(value)
    return members


def only(column: FieldValues, types: set[type]) -> FieldValues:
    """The part of a column whose values have these types."""
    field, places, values, had = column
    if had <= types:
        return column
    kept = list(map(types.__contains__, map(type, values))) if had & types else []
    return FieldValues(
        field, list(compress(places, kept)), list(compress(values, kept)), had & types
    )


def spelling(value: str | float) -> str:
    """A key or a category as the model names it, so that 7, 7.0 and "7" are one."""
    return value if isinstance(value, str) else repr(value).lower().removesuffix(".0")


def present(column: FieldValues, mode: int) -> list[FieldValues]:
    """The values that the model can read, as a column of finite numbers and one of strings.

    Empty columns are left out. "" stands for a value that is neither, such as a list of tags.
    """
    if column.types <= _NUMBERS and mode <= NUMERIC and math.isfinite(sum(column.values)):
        return [column] if column.values else []
    if column.types == {str} and mode != NUMERIC and all(column.values):
        return [column]
    values = [_read(value, mode) for value in column.values]
    read = FieldValues(column.field, column.places, values, set(map(type, values)))
    return [part for part in (only(read, _NUMBERS), only(read, {str})) if part.values]


def _read(value: Any, mode: int) -> float | str | None:
    if isinstance(value, list):
        return _read_list(value, mode)
    if isinstance(value, str):
        if mode != NUMERIC:
            return value or None
        with suppress(ValueError):
            value = float(value)
    if not (isinstance(value, int | float) and math.isfinite(value)):
        return None
    return value if mode <= NUMERIC else spelling(value) if mode == CATEGORICAL else ""


def _read_list(items: list[Any], mode: int) -> float | str | None:
    """A list's value is the mean size of its numbers."""
    with suppress(TypeError):
        if items and mode <= NUMERIC and math.isfinite(size := sum(map(abs, items))):
            return float(size / len(items))
    leaves = list(_leaves(items))
    sizes = [abs(leaf) for leaf in leaves if type(leaf) in _NUMBERS and math.isfinite(leaf)]
    if sizes and mode <= NUMERIC:
        return float(sum(size / len(sizes) for size in sizes))
    return "" if sizes or str in map(type, leaves) else None


def _leaves(container: list[Any] | dict[Any, Any]) -> Iterator[Any]:
    for item in container.values() if isinstance(container, dict) else container:
        yield from _leaves(item) if isinstance(item, list | dict) else (item,)


def modes_of(options: ModelOptions) -> dict[str, int]:
    """How to read each field that an option names. What the calendar adds is left out."""
    times = filter(None, (options.time_field, *options.datetime))
    modes = {f: mode for option, mode in FIELD_OPTIONS.items() for f in getattr(options, option)}
    modes |= {f"{time}.{part}": IGNORE for time in times for part in ("hour", "weekday", "age")}
    modes |= {field: mode_of(field, modes) for _, field in other_fields(options)}
    return dict(sorted(modes.items()))


def other_fields(options: ModelOptions) -> list[tuple[str, str]]:
    """The fields that options name without saying how to read them, each after its option."""
    crossed = [("cross", field) for cross in options.cross for field in cross.split(",")]
    return crossed + [("flag-by", options.flag_by)] * bool(options.flag_by)


def mode_of(field: str, modes: dict[str, int]) -> int:
    return modes.get(deciding_path(field, modes), BY_TYPE)
