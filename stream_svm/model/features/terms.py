"""Terms: the sparse vector x that the model is linear in, as rows and values."""

import math

import numpy as np

from stream_svm.model.compiled import compiled
from stream_svm.model.features.rows import UNKNOWN, add_row, find_row
from stream_svm.model.features.scaling import LARGEST, observe, presence
from stream_svm.model.features.tokens import FULL, NUMBER, Records, Tokens
from stream_svm.model.state import State

STANDARD, BUCKET, MAGNITUDE = range(4, 7)
"""Kinds of term that are derived from a number. The tokens' own kinds come before them."""
KINDS = 7
TERMS_PER_TOKEN = 6

_TERM = np.dtype(
    [("row", "u4"), ("kind", "u4"), ("token", "u4"), ("rate", "f4"), ("value", "f8")], align=True
)


def new_terms() -> Records:
    return np.zeros(FULL * TERMS_PER_TOKEN, _TERM)


@compiled
def _row(state: State, tokens: Tokens, i: int, key: np.uint64, kind: int, learning: bool) -> int:
    row = find_row(state, key)
    if row == UNKNOWN and learning:
        return add_row(state, key, kind, tokens.items[i], tokens.letters)
    return row


@compiled
def _put(terms: Records, count: int, row: int, kind: int, token: int, value: float) -> int:
    if row == UNKNOWN or value == 0:
        return count
    term = terms[np.uint64(count)]
    term.row, term.kind, term.token, term.value = row, kind, token, value
    return count + 1


@compiled
def _derived(key: np.uint64, kind: int, part: int) -> np.uint64:
    return key + np.uint64(part * KINDS + kind) * np.uint64(0xD6E8FEB86659FD93)


@compiled
def encode(state: State, tokens: Tokens, size: int, terms: Records, learning: bool) -> int:
    """Fill `terms` from `size` tokens and return their count."""
    clock = state.core[0].clock
    count = 0
    for i in range(size):
        token = tokens.items[i]
        row = _row(state, tokens, i, token.key, token.kind, learning)
        value = min(max(token.value, -LARGEST), LARGEST)
        if state.settings[0].lam or token.kind != NUMBER:
            count = _put(terms, count, row, token.kind, i, value)
            continue
        if row == UNKNOWN:
            continue
        moments = state.moments[row]
        share = presence(moments, clock)
        if share < 0.99:
            typical = math.sqrt(moments.mean * moments.mean + moments.variance)
            ratio = min(max(value / typical, -3.0), 3.0) if typical else 0.0
            count = _put(terms, count, row, NUMBER, i, ratio * math.sqrt(1 - share))
        if moments.variance > 0 and share > 0.2:
            z = min(max((value - moments.mean) / math.sqrt(moments.variance), -4.0), 4.0)
            other = _row(state, tokens, i, _derived(token.key, STANDARD, 0), STANDARD, learning)
            count = _put(terms, count, other, STANDARD, i, z)
            part = int(8 + 8 * z / (1 + abs(z)))
            other = _row(state, tokens, i, _derived(token.key, BUCKET, part), BUCKET, learning)
            count = _put(terms, count, other, BUCKET, i, 1.0)
        terms[len(terms) - 1 - i].row = row
    if learning and not state.settings[0].lam:
        for i in range(size):
            if tokens.items[i].kind == NUMBER:
                row = terms[len(terms) - 1 - i].row
                value = min(max(tokens.items[i].value, -LARGEST), LARGEST)
                observe(state.moments[row], value, clock)
                state.measured[row] = True
    return count
