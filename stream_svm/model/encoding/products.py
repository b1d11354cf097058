"""Products: terms that combine several fields. They are more rows of w, found by a joint key.

crosses.py, tenants.py and grids.py each offer products. One that has a row becomes a term at once.
One that has none would add nothing to the score, so it waits: it gets a row only if the example
turns out to need a step. Memory then follows what is learned, and not what is seen.
"""

from typing import Any

import numpy as np

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import prefetch
from stream_svm.features.tokens import EMPTY_HASH, MAX_NAME_BYTES, Tokens, hash_bytes
from stream_svm.model.encoding.kinds import OWN
from stream_svm.model.encoding.rows import UNKNOWN, add_row, admits, fetch_row, fetch_slot, row_for
from stream_svm.model.storage.cells import fetch_cells
from stream_svm.model.storage.names import KEY_DIGITS, SEPARATOR
from stream_svm.model.storage.state import State
from stream_svm.model.work import Work

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


@compiled
def joint_key(left: np.uint64, right: np.uint64) -> np.uint64:
    """Stored keys are made by this, so it may never change."""
    mixed = (left ^ (left >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed ^ (mixed >> np.uint64(32))) + right


@compiled
def is_of(tokens: Tokens, i: int, key: np.uint64, length: int) -> bool:
    """Whether token i is of the field with that key and length, or of one nested in it."""
    start, field_length = tokens.items[i].start, tokens.items[i].field_length
    if field_length < length or (
        field_length > length and tokens.letters[start + length] != ord(".")
    ):
        return False
    return bool(hash_bytes(EMPTY_HASH, tokens.letters, start, start + length) == key)


@compiled
def look_up(state: State, work: Work, size: int) -> int:
    """Add a term for each product that has a row, and return the new count of terms."""
    products, count = work.products, work.example[0].products
    for i in range(count):
        fetch_slot(state, products[i].key)
    for i in range(count):
        fetch_row(state, products[i].key)
    for i in range(count):
        products[i].row = row_for(state, products[i].key, products[i].kind)
        prefetch(state.squared_gradients, products[i].row)
        prefetch(state.hits, products[i].row)
        size = _put(work, size, i)
    for i in range(count if state.settings[0].multiclass else 0):
        if products[i].row != UNKNOWN:
            fetch_cells(state, products[i].row)
    return size


@compiled
def give_rows(state: State, work: Work, size: int) -> int:
    """Give a row and a term to each waiting product that the bounds admit."""
    for i in range(work.example[0].products):
        product = work.products[i]
        if product.row != UNKNOWN:
            continue
        product.row = row_for(state, product.key, product.kind)
        owner = work.example[0].tenant if product.kind == OWN else 0
        if product.row == UNKNOWN and admits(state, product.kind, owner):
            name = work.name[: _spell(work.tokens, product, work.name)]
            product.row = add_row(state, product.key, product.kind, name, 0, owner)
        size = _put(work, size, i)
    return size


@compiled
def _put(work: Work, size: int, i: int) -> int:
    product, term = work.products[i], work.terms[np.uint64(size)]
    term.row, term.token, term.value = product.row, i, product.value
    term.kind, term.group = product.kind, product.group
    return size + int(product.row != UNKNOWN)


@compiled
def _spell(tokens: Tokens, product: Any, name: Bytes) -> int:
    """Write the names of a product's tokens, and return their length."""
    at = 0
    for factor in range(product.factors):
        token = tokens.items[product.tokens[factor]]
        for i in range(token.length):
            name[at + i] = tokens.letters[token.start + i]
        at += token.length
        for digit in range(KEY_DIGITS if token.length == MAX_NAME_BYTES else 0):
            name[at - 1 - digit] = _HEX[token.key >> np.uint64(4 * digit) & np.uint64(15)]
        name[at], at = SEPARATOR, at + 1
    return at - 1
