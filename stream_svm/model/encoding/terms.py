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

Most numbers of a long vector get neither, for an embedding is made to be read by a linear function.
Its first few keep them: z-scores alone average zero, which leaves the intercept to the slow bias.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import NUMBER, PAIR, Tokens
from stream_svm.model.encoding.scaling import CLIP, LARGEST, MOMENTS, observe, presence
from stream_svm.model.encoding.vocabulary import KNOT, MAGNITUDE, STANDARD, TENANT, Vocabulary
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table, allocated
from stream_svm.model.svm.weights import DETAIL, PLAIN

SIZES = np.array([1.0, 1.0, 0.7, 0.35, 1.5, 1.0, 0.8, 0.6])
"""A term's factor, by its kind: NUMBER, CATEGORY, WORD, PAIR, DIGITS, STANDARD, KNOT, MAGNITUDE."""
TERMS_PER_TOKEN = 5
KNOTS_EACH_SIDE = 5
ALWAYS = 0.99
COMMON_SHARE = 0.5
COMMON_COUNT = 300
"""A number is common once it is in that share of the examples, or has come this many times."""
CACHED_NUMBERS = 8192

_CACHED_ROWS = record(key=np.uint64(0), rows=np.zeros(14, np.int32))
"""One cache line. A number's z-score and its eleven knots need twelve of the rows."""
_PREFETCH_PAST_ROWS = 1 << 13
_KEY_STRIDE = 0xD6E8FEB86659FD93
_KEYS_PER_PART = 8
"""Stored keys are made from these and the three derived kinds' numbers, so none may ever change.

Kinds that are derived from one key must differ modulo 8, or their keys would collide.
"""


class Scaler(NamedTuple):
    """What the default learner knows of each number. Plain Pegasos has none."""

    moments: Table
    cache: Records
    """[a number's row, modulo CACHED_NUMBERS]: its key, and its z-score's and knots' rows, or 0."""

    @classmethod
    def empty(cls) -> "Scaler":
        return cls(Table.of(MOMENTS, 0), allocated(_CACHED_ROWS, CACHED_NUMBERS))


class Example(NamedTuple):
    """The example at hand."""

    tokens: Tokens
    length: int
    """How many tokens it has."""
    terms: Records
    learning: bool
    """Whether it is being learned. Otherwise its new features get no rows."""
    t: float


@compiled
def encode_tokens(vocabulary: Vocabulary, scaler: Scaler | None, example: Example) -> int:
    """Fill in the example's terms, and return their count."""
    tokens, size = example.tokens.items[: example.length], 0
    if len(vocabulary.entries.rows) > _PREFETCH_PAST_ROWS:
        _prefetch(vocabulary, tokens, scaler is not None)
    for i in range(len(tokens)):
        token = tokens[i]
        if token.kind == TENANT:
            continue
        token.value = min(max(token.value, -LARGEST), LARGEST)
        if not _has_same_row(vocabulary, token):
            token.row = _find_or_add(vocabulary, example, token, token.key, np.int64(token.kind))
        if token.row == ABSENT:
            continue
        if scaler is None:
            size = _append(example.terms, size, np.int64(token.row), i, NUMBER, token.value)
        elif token.kind != NUMBER:
            size = _append(example.terms, size, np.int64(token.row), i, np.int64(token.kind), 1.0)
        else:
            size = _encode_number(vocabulary, scaler, example, i, size)
    return size


@compiled
def observe_numbers(scaler: Scaler | None, example: Example) -> None:
    """Add the numbers of an example that is being learned to their statistics."""
    if scaler is not None:
        for token in example.tokens.items[: example.length * example.learning]:
            if token.kind == NUMBER:
                observe(scaler.moments.edit(np.uint32(token.row)), token.value, example.t)


@compiled
def key_of(tokens: Tokens, term: Any) -> np.uint64:
    """The key of a term from `encode_tokens`, other than a magnitude."""
    key: np.uint64 = tokens.items[term.token].key
    if term.kind < STANDARD:
        return key
    return _derived_key(key, np.int64(term.kind), np.int64(term.part) if term.kind == KNOT else 0)


def part_of(derived: int, key: int) -> int:
    """Which knot or magnitude, of the number with that key, a derived key stands for."""
    steps = (derived - key) * pow(_KEY_STRIDE, -1, 2**64)
    return ((steps + 2**63) % 2**64 - 2**63) // _KEYS_PER_PART


@compiled
def _encode_number(
    vocabulary: Vocabulary, scaler: Scaler, example: Example, i: int, size: int
) -> int:
    token, terms = example.tokens.items[i], example.terms
    moments = scaler.moments.rows[np.uint32(token.row)]
    share = presence(moments, example.t)
    if share < ALWAYS:
        value = _relative(moments, token.value, share)
        size = _append(terms, size, np.int64(token.row), i, NUMBER, value)
    if share < COMMON_SHARE and moments.count < COMMON_COUNT:
        return size
    if not token.in_vector:
        row = _find_or_add(vocabulary, example, token, _magnitude_key(token), MAGNITUDE)
        size = _append(terms, size, row, i, MAGNITUDE, 1.0)
    if moments.variance > 0:
        z = min(max((token.value - moments.mean) / math.sqrt(moments.variance), -1e9), 1e9)
        row = _cached_row(vocabulary, scaler.cache, example, token, STANDARD, 0)
        size = _append(terms, size, row, i, STANDARD, min(max(z, -CLIP), CLIP))
        if token.in_vector:
            return size
        place = KNOTS_EACH_SIDE * (1 + z / (1 + abs(z)))
        for knot in range(int(place), int(place) + 2):
            row = _cached_row(vocabulary, scaler.cache, example, token, KNOT, knot)
            terms[np.uint64(size)].part = knot
            size = _append(terms, size, row, i, KNOT, 1 - abs(place - knot))
    return size


@compiled
def _relative(moments: Any, value: float, share: float) -> float:
    """Absent means zero, so this is scaled but not centred."""
    typical = math.sqrt(moments.mean * moments.mean + moments.variance) or abs(value)
    return min(max(value / typical, -CLIP), CLIP) * math.sqrt(1 - share) if value else 0.0


@compiled
def _magnitude_key(token: Any) -> np.uint64:
    return _derived_key(token.key, MAGNITUDE, np.float64(token.value + 0.0).view(np.int64) >> 50)


@compiled
def _derived_key(key: np.uint64, kind: Any, part: Any) -> np.uint64:
    return key + np.uint64(part * _KEYS_PER_PART + kind) * np.uint64(_KEY_STRIDE)


@compiled
def _has_same_row(vocabulary: Vocabulary, token: Any) -> bool:
    """Whether a number is where the last example had it, as all of a vector's are."""
    if token.kind != NUMBER or not 0 < token.row < vocabulary.budget.size[0].rows:
        return False
    return bool(vocabulary.entries.rows[np.uint32(token.row)].key == token.key)


@compiled
def _cached_row(
    vocabulary: Vocabulary, cache: Records, example: Example, token: Any, kind: int, part: int
) -> int:
    """The row of a number's z-score or knot. A key never changes its row, so it is cached."""
    cached = cache[token.row & (CACHED_NUMBERS - 1)]
    at = np.uint64(0 if kind == STANDARD else 1 + part)  # z is finite and clipped, so this fits.
    if cached.key == token.key and cached.rows[at]:
        return int(cached.rows[at])
    row = _find_or_add(vocabulary, example, token, _derived_key(token.key, kind, part), kind)
    if example.learning:
        if cached.key != token.key:
            cached.key = token.key
            for other in range(len(cached.rows)):
                cached.rows[other] = 0
        cached.rows[at] = row
    return row


@compiled
def _find_or_add(
    vocabulary: Vocabulary, example: Example, token: Any, key: np.uint64, kind: Any
) -> int:
    row = vocabulary.find(key, NUMBER)
    if row == ABSENT and example.learning:
        name = example.tokens.letters[token.start : token.start + token.length]
        row = vocabulary.add(key, kind, name, token.field_length)
    return row


@compiled
def _append(terms: Records, size: int, row: Any, token: int, kind: Any, value: float) -> int:
    if row == ABSENT or value == 0:
        return size
    term = terms[np.uint64(size)]
    term.row, term.token, term.value = row, token, value * SIZES[kind]
    term.kind, term.group = kind, DETAIL if kind == PAIR or kind >= KNOT else PLAIN
    return size + 1


@compiled
def _prefetch(vocabulary: Vocabulary, tokens: Records, scaled: bool) -> None:
    """Prefetch the example's index entries. For a number, its magnitude's is least often cached."""
    for second in False, True:
        for token in tokens:
            if token.in_vector and token.kind == NUMBER:
                continue  # Its rows are where the last example had them.
            key = _magnitude_key(token) if scaled and token.kind == NUMBER else token.key
            if second:
                vocabulary.by_key.prefetch_key(key)
            else:
                vocabulary.by_key.prefetch_slot(key)
