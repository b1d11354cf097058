"""Python objects to checked MessagePack: one encode for many examples, and one compiled pass."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Bytes, Flags, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.wire import LIST, MAP, NIL, NULL, OPAQUE, STRING, read_item, skip_item
from stream_svm.errors import Fault, Reason
from stream_svm.features import derived
from stream_svm.features import walk as outcomes
from stream_svm.features.tokens import Tokens, this_thread
from stream_svm.features.walk import FINE, Rules, walk
from stream_svm.limits import MAX_FEATURES_PER_EXAMPLE, MAX_NESTING

_TOKENS_PER_BYTE = 3
"""The most that there can be: one digit of text gives a word, a pair and a length."""
_FAULTS = {
    outcomes.NOT_A_CONTAINER: (Reason.BAD_FEATURE, "the features must be an object or a list"),
    outcomes.TOO_DEEP: (Reason.TOO_DEEP, f"{{}} is nested more than {MAX_NESTING} deep"),
    outcomes.TOO_MANY: (
        Reason.TOO_MANY_FEATURES,
        f"the example passes {MAX_FEATURES_PER_EXAMPLE:,} features at {{}}",
    ),
    outcomes.BAD_KEY: (Reason.BAD_FEATURE, "{} has a key that is neither a string nor a number"),
    outcomes.BAD_TYPE: (
        Reason.BAD_FEATURE,
        "{} is not a number, boolean, string, list or object; --ignore leaves it out",
    ),
    outcomes.NOT_A_NUMBER: (Reason.BAD_FEATURE, "{} is not a number, but --numeric names it"),
}


class Packed(NamedTuple):
    """Raw features as MessagePack, which compiled code walks without touching a Python object.

    Example i is `data[bounds[i]:bounds[i + 1]]`. Those bytes stand alone, so they can wait in
    the state for a late label. An example listed in `faults` must not be run.
    """

    data: bytes
    bounds: Ints
    faults: dict[int, Fault]

    @property
    def has_features(self) -> Flags:
        flags: Flags = np.frombuffer(self.data, np.uint8)[self.bounds[:-1]] != NIL
        return flags


def _stand_in(value: object) -> object:
    """What to encode for a type that MessagePack lacks. Bytes end as a fault with a name."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return next((plain(value) for plain in (float, int, str) if isinstance(value, plain)), b"")


_encode = msgspec.msgpack.Encoder(enc_hook=_stand_in, decimal_format="number").encode
_UNENCODABLE = (OverflowError, ValueError, RecursionError)


def _tidy(value: object, depth: int = 0) -> object:
    """Rewrite what the encoder refuses: huge integers, lone surrogates, bottomless nesting."""
    if depth > MAX_NESTING:
        return None
    if isinstance(value, Mapping):
        return {_tidy(str(key)): _tidy(member, depth + 1) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_tidy(member, depth + 1) for member in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return float(value) if abs(value) <= sys.float_info.max else math.inf
    return value


def _encode_one(example: object) -> bytes:
    with suppress(*_UNENCODABLE):
        return _encode(example)
    with suppress(*_UNENCODABLE):
        return _encode(_tidy(example))
    return _encode(b"")


@compiled
def _end_if_sound(data: Bytes, start: int, frames: Records) -> int:
    """Where an example ends, if its types alone show that it has no fault. Otherwise 0."""
    container, left, at = read_item(data, start)
    if container != MAP and container != LIST:
        return at if container == NULL else 0
    depth = 0
    while left or depth:
        if not left:
            depth -= 1
            container, left = frames[depth].kind, frames[depth].size
            continue
        left -= 1
        if container == MAP:
            kind, _, at = read_item(data, at)
            if kind != STRING:
                return 0
        kind, size, at = read_item(data, at)
        if kind in (MAP, LIST):
            frames[depth].kind, frames[depth].size = container, left
            container, left, depth = kind, size, depth + 1
        if kind == OPAQUE or depth == MAX_NESTING:
            return 0
    return at if _TOKENS_PER_BYTE * (at - start) <= MAX_FEATURES_PER_EXAMPLE else 0


@entry_point
def _find_sound(data: Bytes, frames: Records, bounds: Ints, i: int) -> int:
    """Fill `bounds` from example i on. Stop at one that needs a closer look, and return it."""
    while i < len(bounds) - 1:
        bounds[i + 1] = _end_if_sound(data, bounds[i], frames)
        if not bounds[i + 1]:
            break
        i += 1
    return i


@entry_point
def _check(
    data: Bytes, rules: Rules, tokens: Tokens, bounds: Ints, rows: tuple[int, int]
) -> tuple[int, int, int]:
    """Walk a range of examples and fill their `bounds`, up to the first that has a fault.

    Return the last one walked, its outcome, and the length of the name at fault.
    """
    for i in range(*rows):
        outcome, length, _ = walk(data, bounds[i], rules, tokens)
        bounds[i + 1] = skip_item(data, bounds[i])
        if outcome != FINE:
            return i, outcome, length
    return rows[1] - 1, FINE, 0


def encode_all(examples: Sequence[object]) -> bytes:
    """One example after another: a list without its header, whose size MessagePack fixes."""
    header = 1 if len(examples) < 16 else 3 if len(examples) < 2**16 else 5
    try:
        return _encode(examples if isinstance(examples, list) else list(examples))[header:]
    except _UNENCODABLE:
        return b"".join(map(_encode_one, examples))


def pack(data: bytes, count: int, rules: Rules) -> Packed:
    """Find the bounds and the faults of `count` encoded examples."""
    packed = Packed(data, np.zeros(count + 1, np.int64), {})
    view, tokens = np.frombuffer(data, np.uint8), this_thread.tokens
    i = 0
    # Only a walk can tell whether a string that `--numeric` names is a number.
    while (i := i if rules.parses else _find_sound(view, tokens.frames, packed.bounds, i)) < count:
        rows = i, count if rules.parses else i + 1
        i, outcome, length = _check(view, rules, tokens, packed.bounds, rows)
        if outcome != FINE:
            reason, detail = _FAULTS[outcome]
            field = tokens.path[:length].tobytes().decode(errors="ignore")
            packed.faults[i] = Fault(reason, detail.format(f"feature {field!r}" if field else "it"))
        i += 1
    return packed


@entry_point
def _find_spans(data: Bytes, starts: Ints, ends: Ints) -> None:
    for i in range(len(starts)):
        starts[i] += data[starts[i]] == derived.MARK
        ends[i] = skip_item(data, starts[i])


def cut_out(data: bytes, starts: Ints) -> list[bytes]:
    """The packed examples at `starts` as plain MessagePack, without their derived features."""
    starts, ends = np.array(starts, np.int64), np.empty(len(starts), np.int64)
    _find_spans(np.frombuffer(data, np.uint8), starts, ends)
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
