"""The walk over one packed example, which flattens it into tokens.

| Value                      | Token                        |
|----------------------------|------------------------------|
| number or boolean          | `amount`, with that value    |
| string                     | `country=NL`                 |
| object                     | `user.age`, and so on        |
| list of numbers or objects | `vector.0`, `vector.1`, ...  |
| list of strings            | `tags=red`, `tags=round`     |
| string under `--text`      | `note:free`, `note:free gin` |
| null, NaN, infinity        | none                         |
"""

import math
import sys
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled import wire
from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import compiled
from stream_svm.errors import BadUsage
from stream_svm.features import derived
from stream_svm.features.text import alphabet, emit_text
from stream_svm.features.tokens import (
    CATEGORY,
    EMPTY_HASH,
    FULL,
    NUMBER,
    Name,
    Tokens,
    append_byte,
    append_bytes,
    append_position,
    emit,
    hash_name,
)
from stream_svm.features.values import append_scalar, parse_number
from stream_svm.limits import MAX_NESTING
from stream_svm.options import ModelOptions
from stream_svm.spelling import canonical_category

BY_TYPE, NUMERIC, CATEGORICAL, TEXT, IGNORE = range(5)
FINE, NOT_A_CONTAINER, TOO_DEEP, TOO_MANY, BAD_KEY, BAD_TYPE, NOT_A_NUMBER = range(7)
SHORTEST_VECTOR = 128
"""A list this long is taken for an embedding, and not for so many separate measurements."""
VECTOR_HEAD = 32
"""This many of a vector's first numbers are read as ordinary ones: see model/encoding/terms.py."""

_CALENDAR = {"hour": "categorical", "weekday": "categorical", "age": "numeric"}
_MODES = {"numeric": NUMERIC, "categorical": CATEGORICAL, "text": TEXT, "ignore": IGNORE}


class Rules(NamedTuple):
    """How to read the fields that the options name. The longest path that matches decides."""

    keys: NDArray[np.uint64]
    modes: Ints
    alphabet: Ints
    parses: bool
    """Whether any strings must be numbers."""
    shortest_vector: int
    known_numbers: NDArray[np.uint64]
    known_categories: NDArray[np.uint64]
    """The sorted keys of the fields that a loaded model knew as only the one or the other."""


def readings_of(options: ModelOptions) -> dict[str, str]:
    """For each field that an option names, how it is read: "numeric", "ignore" and so on."""
    flags: dict[str, str] = {}
    for flag in _MODES:
        for field in getattr(options, flag):
            if flags.setdefault(field, flag) != flag:
                raise BadUsage(f"--{flags[field]} and --{flag} both name {field!r}: keep one")
    sharing = {"entity": ("ignore", "categorical"), "datetime": (), "per": ("categorical",)}
    for flag, allowed in sharing.items():
        for field in getattr(options, flag):
            if field in flags and flags[field] not in allowed:
                raise BadUsage(f"--{flags[field]} and --{flag} both name {field!r}: keep one")
    flags |= dict.fromkeys(options.per, "categorical")
    # The value of such a field is no feature. What the calendar makes of it is.
    flags = dict.fromkeys(options.entity + options.datetime, "ignore") | flags
    for field in options.datetime:
        flags = {f"{field}.{part}": mode for part, mode in _CALENDAR.items()} | flags
    return flags


def deciding_path(field: str, named: Container[str]) -> str:
    """The longest path that an option names and that `field` is at or under. Empty if none."""
    while field and field not in named:
        field = field.rpartition(".")[0]
    return field


def category_name(field: str, value: str, options: ModelOptions) -> str:
    """The name of the token that a model with these options makes of the value."""
    return f"{field}={value if options.legacy_input else canonical_category(value)}"


def rules_for(options: ModelOptions) -> Rules:
    flags = readings_of(options)
    for field in (field for cross in options.cross for field in cross.split(",")):
        if flags.get(field) == "ignore" and field not in options.datetime:
            raise BadUsage(
                f"--cross names {field!r}, which is no feature: it is under --ignore, or under "
                "--entity without --categorical"
            )
    known = {} if options.legacy_input else options.known_fields()
    numbers, categories = (
        np.array(sorted(hash_name(field) for field in known if known[field] == kind), np.uint64)
        for kind in ("numbers", "categories")
    )
    return Rules(
        keys=np.array([hash_name(field) for field in flags], np.uint64),
        modes=np.array([_MODES[flag] for flag in flags.values()], np.int64),
        alphabet=alphabet() if options.text else np.zeros(0, np.int64),
        parses=bool(options.numeric),
        shortest_vector=sys.maxsize if options.legacy_input else SHORTEST_VECTOR,
        known_numbers=numbers,
        known_categories=categories,
    )


@compiled
def _is_among(keys: NDArray[np.uint64], key: np.uint64) -> bool:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return bool(low < len(keys) and keys[low] == key)


@compiled
def _known_mode(
    rules: Rules, name: Name, path: Bytes, data: Bytes, item: tuple[int, int, int]
) -> int:
    """For a field that no option names: a value of the other type is read as the model knows it."""
    kind, payload, end = item
    if kind != wire.STRING:
        return CATEGORICAL if _is_among(rules.known_categories, name[0]) else BY_TYPE
    if _is_among(rules.known_numbers, name[0]) and parse_number(path, data, end - payload, end)[0]:
        return NUMERIC
    return BY_TYPE


@compiled
def _mode_of(rules: Rules, name: Name, inherited: int) -> int:
    for i in range(len(rules.keys)):
        if rules.keys[i] == name[0]:
            return int(rules.modes[i])
    return inherited


@compiled
def _append_key(
    path: Bytes, name: Name, mode: int, rules: Rules, data: Bytes, start: int, end: int
) -> tuple[Name, int]:
    """A dot inside a key ends a path just as nesting does, so a rule may match there."""
    for at in range(start, end):
        byte = data[np.uint64(at)]
        if byte == ord("."):
            mode = _mode_of(rules, name, mode)
        name = append_byte(path, name, byte)
    return name, mode


@compiled
def _open(frame: Any, name: Name, mode: int, kind: int, size: int) -> None:
    frame.key, frame.length = name
    frame.mode, frame.kind, frame.size, frame.done = mode, kind, size, 0


@compiled
def _is_tag(kind: int, mode: int) -> bool:
    """Whether a list's member is named by its value and not by its position."""
    if kind == wire.STRING:
        return mode != NUMERIC
    return kind < wire.STRING and CATEGORICAL <= mode <= TEXT


@compiled
def _read_member(
    data: Bytes, at: int, rules: Rules, path: Bytes, frame: Any, nested: bool
) -> tuple[Name, int, int, int, int]:
    """Return the name and mode of a container's next member, and then what `read_item` does."""
    name, mode = (frame.key, frame.length), frame.mode
    kind, payload, at = wire.read_item(data, at)
    frame.done += 1
    if frame.kind == wire.LIST and _is_tag(kind, mode):
        return name, mode, kind, payload, at
    if nested:
        name = append_byte(path, name, ord("."))
    if frame.kind == wire.LIST:
        name = append_position(path, name, frame.done - 1)
    else:
        if kind == wire.STRING:
            name, mode = _append_key(path, name, mode, rules, data, at - payload, at)
        elif wire.BOOLEAN <= kind <= wire.FLOAT:
            name = append_scalar(path, name, kind, payload)
        else:
            return (frame.key, frame.length), mode, -1, 0, at
        kind, payload, at = wire.read_item(data, at)
    return name, _mode_of(rules, name, mode), kind, payload, at


@compiled
def _emit_value(
    tokens: Tokens, count: int, name: Name, mode: int, data: Bytes, item: tuple[int, int, int]
) -> tuple[int, int]:
    """Add a number or a category. Return the outcome and the new count."""
    kind, payload, end = item
    number = 0.0
    if kind != wire.STRING:
        number = wire.as_number(kind, payload)
    elif mode == NUMERIC:
        readable, number = parse_number(tokens.path, data, end - payload, end)
        if not readable:
            return NOT_A_NUMBER, count
    if not math.isfinite(number):
        return FINE, count
    if mode == NUMERIC or (mode == BY_TYPE and kind != wire.STRING):
        return FINE, emit(tokens, count, name, name[1], NUMBER, number)
    category = append_byte(tokens.path, name, ord(":") if mode == TEXT else ord("="))
    if kind == wire.STRING:
        category = append_bytes(tokens.path, category, data, end - payload, end)
    else:
        category = append_scalar(tokens.path, category, kind, payload)
    return FINE, emit(tokens, count, category, name[1], CATEGORY, 1.0)


@compiled
def walk(data: Bytes, at: int, rules: Rules, tokens: Tokens) -> tuple[int, int, int]:
    """Fill `tokens` from the example at `at`. Return the outcome, their count, and its end.

    After a fault, the count is instead the length of the field's name in `tokens.path`.
    """
    has_derived = data[np.uint64(at)] == derived.MARK
    kind, payload, at = wire.read_item(data, at + has_derived)
    if kind != wire.MAP and kind != wire.LIST:
        return (FINE if kind == wire.NULL else NOT_A_CONTAINER), 0, at
    _open(tokens.frames[0], (EMPTY_HASH, 0), BY_TYPE, kind, payload)
    depth = count = 0
    knows_fields = len(rules.known_numbers) + len(rules.known_categories) > 0
    while depth >= 0:
        frame = tokens.frames[depth]
        if frame.done == frame.size:
            depth -= 1
            continue
        name, mode, kind, payload, at = _read_member(data, at, rules, tokens.path, frame, depth > 0)
        outcome = FINE
        if kind < 0:
            outcome = BAD_KEY
        elif kind == wire.MAP or kind == wire.LIST:
            depth += 1
            if depth == MAX_NESTING:
                return TOO_DEEP, name[1], at
            _open(tokens.frames[depth], name, mode, kind, payload)
        elif kind == wire.NULL or mode == IGNORE:
            continue
        elif kind == wire.OPAQUE:
            outcome = BAD_TYPE
        elif kind == wire.STRING and mode == TEXT:
            count = emit_text(tokens, count, name, data, at - payload, at, rules.alphabet)
        else:
            if knows_fields and mode == BY_TYPE:
                mode = _known_mode(rules, name, tokens.path, data, (kind, payload, at))
            last = count
            outcome, count = _emit_value(tokens, count, name, mode, data, (kind, payload, at))
            if frame.size >= rules.shortest_vector and frame.kind == wire.LIST and count > last:
                tokens.items[np.uint64(last)].in_vector = frame.done > VECTOR_HEAD
        if outcome != FINE or count == FULL:
            return (TOO_MANY if outcome == FINE else outcome), name[1], at
    if has_derived:
        count, at = _walk_derived(data, at, tokens, count)
    return FINE, count, at


@compiled
def _walk_derived(data: Bytes, at: int, tokens: Tokens, count: int) -> tuple[int, int]:
    """Add the derived features. They are numbers, whatever the rules say of their field."""
    _, groups, at = wire.read_item(data, at)
    for _ in range(groups):
        _, length, at = wire.read_item(data, at)
        prefix = append_bytes(tokens.path, (EMPTY_HASH, 0), data, at - length, at)
        prefix = append_byte(tokens.path, prefix, ord("."))
        _, members, at = wire.read_item(data, at)
        for _ in range(members):
            name, value = derived.read_member(data, at, tokens.path, prefix)
            count = emit(tokens, count, name, name[1], NUMBER, value)
            at += derived.MEMBER_BYTES
    return count, at
