"""Terms: the sparse vector x that the model is linear in, as rows and values.

A plain model takes each token as it is. The self-tuning learner gives each kind of term a size,
and turns a number on any scale into up to five terms:

| Term      | When                           | Value                                             |
|-----------|--------------------------------|---------------------------------------------------|
| NUMBER    | it is sometimes absent         | value / its root mean square, × √(share absent)   |
| STANDARD  | it is common, and has varied   | its z-score                                       |
| KNOT, two | the same                       | its nearness to the knots on either side of its z |
| MAGNITUDE | it is common                   | 1, at its sign, exponent and first two bits       |

The knots let the score be any piecewise-linear function of a number. The magnitudes single out
zeros, small whole numbers and heavy tails, and they never move as the statistics do.
"""

import math
from typing import Any

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import NUMBER, PAIR, Tokens
from stream_svm.model.encoding.kinds import DETAIL, KNOT, MAGNITUDE, PLAIN, STANDARD, TENANT
from stream_svm.model.encoding.rows import UNKNOWN, add_row, fetch_row, fetch_slot, row_for
from stream_svm.model.encoding.scaling import LARGEST, observe, presence
from stream_svm.model.storage.state import SHORTCUTS, State

SIZES = np.array([1.0, 1.0, 0.7, 0.35, 1.5, 1.0, 0.8, 0.6])
"""Of a NUMBER, CATEGORY, WORD, PAIR, DIGITS, STANDARD, KNOT and MAGNITUDE."""
TERMS_PER_TOKEN = 5
KNOTS_EACH_SIDE = 5
CLIP = 3.0
ALWAYS = 0.99
COMMON_SHARE = 0.5
COMMON_COUNT = 300
"""A number is common once it is in that share of the examples, or has come this many times."""
_ROWS_IN_CACHE = 1 << 13
_KEY_STRIDE = 0xD6E8FEB86659FD93
_KEYS_PER_PART = 8
"""Stored keys are made from these and the three derived kinds' numbers, so none may ever change.

Kinds that are derived from one key must differ modulo 8, or their keys would collide.
"""

TERM = np.dtype(
    [
        ("row", "u4"),
        ("token", "u4"),  # or its product, if it is one
        ("rate", "f4"),
        ("kind", "u1"),
        ("group", "u1"),
        ("part", "i2"),  # which knot
        ("value", "f8"),
    ],
    align=True,
)


@compiled
def encode(state: State, tokens: Tokens, size: int, terms: Records, learning: bool) -> int:
    """Fill `terms` from `size` tokens, and return their count. Learning also adds rows."""
    raw = state.settings[0].raw_terms
    if len(state.entries) > _ROWS_IN_CACHE:
        _fetch_ahead(state, tokens.items, size, raw)
    count = 0
    for i in range(size):
        token = tokens.items[i]
        if token.kind == TENANT:
            continue
        token.value = min(max(token.value, -LARGEST), LARGEST)
        if not _keeps_its_row(state, token):
            token.row = _row(state, tokens, i, token.key, token.kind, learning)
        if token.row == UNKNOWN:
            continue
        if raw or token.kind != NUMBER:
            count = _put(terms, count, token.row, i, NUMBER if raw else token.kind, token.value)
        else:
            count = _encode_number(state, tokens, i, terms, count, learning)
    return count


@compiled
def _keeps_its_row(state: State, token: Any) -> bool:
    """Whether a number stands where it stood in the last example, as all of a vector's do."""
    if token.kind != NUMBER or not 0 < token.row < state.core[0].rows:
        return False
    return bool(state.entries[np.uint64(token.row)].key == token.key)


@compiled
def observe_numbers(state: State, tokens: Tokens, size: int) -> None:
    """Add the numbers that `encode` has just learned to their statistics."""
    clock = state.core[0].clock
    for i in range(size):
        token = tokens.items[i]
        if token.kind == NUMBER:
            observe(state.moments[np.uint64(token.row)], token.value, clock)
            state.measured[np.uint64(token.row)] = True


@compiled
def key_of(tokens: Tokens, term: Any) -> np.uint64:
    """The key of a term from `encode`, other than a magnitude."""
    key: np.uint64 = tokens.items[term.token].key
    if term.kind < STANDARD:
        return key
    return _derived(key, term.kind, term.part if term.kind == KNOT else 0)


@compiled
def _fetch_ahead(state: State, tokens: Records, size: int, raw: bool) -> None:
    """Wait for an example's rows together, not in turn."""
    for i in range(size):
        fetch_slot(state, _coldest(tokens[i], raw))
    for i in range(size):
        fetch_row(state, _coldest(tokens[i], raw))


@compiled
def _coldest(token: Any, raw: bool) -> np.uint64:
    """Of a token's keys, the one whose row is least likely to be in the cache."""
    key: np.uint64 = token.key
    return key if raw or token.kind != NUMBER else _magnitude(token)


@compiled
def _encode_number(
    state: State, tokens: Tokens, i: int, terms: Records, count: int, learning: bool
) -> int:
    token = tokens.items[i]
    moments = state.moments[np.uint64(token.row)]
    share = presence(moments, state.core[0].clock)
    if share < ALWAYS:
        count = _put(terms, count, token.row, i, NUMBER, _relative(moments, token.value, share))
    if share < COMMON_SHARE and moments.count < COMMON_COUNT:
        return count
    row = _row(state, tokens, i, _magnitude(token), MAGNITUDE, learning)
    count = _put(terms, count, row, i, MAGNITUDE, 1.0)
    if moments.variance > 0:
        z = min(max((token.value - moments.mean) / math.sqrt(moments.variance), -1e9), 1e9)
        row = _usual_row(state, tokens, i, STANDARD, 0, learning)
        count = _put(terms, count, row, i, STANDARD, min(max(z, -CLIP), CLIP))
        place = KNOTS_EACH_SIDE * (1 + z / (1 + abs(z)))
        for knot in range(int(place), int(place) + 2):
            row = _usual_row(state, tokens, i, KNOT, knot, learning)
            terms[np.uint64(count)].part = knot
            count = _put(terms, count, row, i, KNOT, 1 - abs(place - knot))
    return count


@compiled
def _relative(moments: Any, value: float, share: float) -> float:
    """Absent means zero, so this is scaled but not centred."""
    typical = math.sqrt(moments.mean * moments.mean + moments.variance) or abs(value)
    return min(max(value / typical, -CLIP), CLIP) * math.sqrt(1 - share) if value else 0.0


@compiled
def _magnitude(token: Any) -> np.uint64:
    bits = (np.float64(token.value + 0.0).view(np.int64) >> 50).item()
    return _derived(token.key, MAGNITUDE, bits)


@compiled
def _derived(key: np.uint64, kind: int, part: int) -> np.uint64:
    return key + np.uint64(part * _KEYS_PER_PART + kind) * np.uint64(_KEY_STRIDE)


def part_of(derived: int, key: int) -> int:
    """Which knot or magnitude, of the number with that key, a derived key stands for."""
    steps = (derived - key) * pow(_KEY_STRIDE, -1, 2**64)
    return ((steps + 2**63) % 2**64 - 2**63) // _KEYS_PER_PART


@compiled
def _usual_row(state: State, tokens: Tokens, i: int, kind: int, part: int, learning: bool) -> int:
    """The row of a number's z-score or knot. A key never changes its row, so it is noted."""
    token = tokens.items[i]
    shortcut = state.shortcuts[token.row & (SHORTCUTS - 1)]
    at = np.uint64(0 if kind == STANDARD else 1 + part)  # z is finite and clipped, so this fits.
    if shortcut.key == token.key and shortcut.rows[at]:
        return int(shortcut.rows[at])
    row = _row(state, tokens, i, _derived(token.key, kind, part), kind, learning)
    if learning:
        if shortcut.key != token.key:
            shortcut.key = token.key
            for other in range(len(shortcut.rows)):
                shortcut.rows[other] = 0
        shortcut.rows[at] = row
    return row


@compiled
def _row(state: State, tokens: Tokens, i: int, key: np.uint64, kind: int, learning: bool) -> int:
    row = row_for(state, key, NUMBER)
    if row == UNKNOWN and learning:
        token = tokens.items[i]
        name = tokens.letters[token.start : token.start + token.length]
        row = add_row(state, key, kind, name, token.field_length, 0)
    return row


@compiled
def _put(terms: Records, count: int, row: int, token: int, kind: int, value: float) -> int:
    if row == UNKNOWN or value == 0:
        return count
    term = terms[np.uint64(count)]
    term.row, term.token, term.value = row, token, value * SIZES[kind]
    term.kind, term.group = kind, DETAIL if kind == PAIR or kind >= KNOT else PLAIN
    return count + 1
