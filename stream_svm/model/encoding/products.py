"""Products: terms that combine several fields. They are more rows of w, found by a joint key.

crosses.py, tenants.py and grids.py each list some for an example. One that has a row becomes a
term at once. One that has none would add nothing to the score, so it gets a row only if the
example turns out to need a step. Memory then follows what is learned, and not what is seen.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.errors import BadUsage
from stream_svm.features.tokens import EMPTY_HASH, MAX_NAME_BYTES, Tokens, hash_bytes, hash_name
from stream_svm.model.encoding.vocabulary import KEY_DIGITS, SEPARATOR
from stream_svm.model.storage.sections import record

MOST_FACTORS = 7
FIELD = record(key=np.uint64(0), length=0)
"""A field that an option names."""

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_PRODUCT = record(
    key=np.uint64(0),
    value=0.0,
    row=np.int32(0),
    kind=np.uint8(0),
    group=np.uint8(0),
    factors=np.uint8(0),
    tokens=np.zeros(MOST_FACTORS, np.uint32),
)


class Products(NamedTuple):
    """Working space: the products of the example at hand."""

    items: Records
    used: Ints
    """One number: how many there are."""
    name: Bytes

    @classmethod
    def empty(cls, most: int) -> "Products":
        name = np.zeros(MOST_FACTORS * (MAX_NAME_BYTES + 1), np.uint8)
        return cls(np.zeros(most, _PRODUCT), np.zeros(1, np.int64), name)

    @compiled
    def append(self, kind: int, group: Any, value: float) -> Any:
        """The caller goes on to set its key and its factors."""
        product = self.items[self.used[0]]
        product.kind, product.group, product.value = kind, group, value
        self.used[0] += 1
        return product

    @compiled
    def write_name(self, product: Any, tokens: Tokens) -> int:
        """Join the names of a product's tokens in `name`, and return the length."""
        name, at = self.name, 0
        for factor in range(product.factors):
            token = tokens.items[product.tokens[factor]]
            for i in range(token.length):
                name[at + i] = tokens.letters[token.start + i]
            at += token.length
            for digit in range(KEY_DIGITS if token.length == MAX_NAME_BYTES else 0):
                name[at - 1 - digit] = _HEX[token.key >> np.uint64(4 * digit) & np.uint64(15)]
            name[at], at = SEPARATOR, at + 1
        return at - 1


def field_named(option: str, name: str) -> tuple[int, int]:
    """The values of a FIELD."""
    length = len(name.encode(errors="replace"))
    if not 0 < length < MAX_NAME_BYTES - 1:
        most = MAX_NAME_BYTES - 2
        raise BadUsage(f"{option} needs field names of 1 to {most} bytes, not {name!r}")
    return hash_name(name), length


@compiled
def joint_key(left: np.uint64, right: np.uint64) -> np.uint64:
    """Stored keys are made by this, so it may never change."""
    mixed = (left ^ (left >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed ^ (mixed >> np.uint64(32))) + right


@compiled
def belongs_to(tokens: Tokens, token: Any, field: Any) -> bool:
    """Whether a token is of that field, or of one nested in it."""
    end = token.start + field.length
    if token.field_length < field.length:
        return False
    if token.field_length > field.length and tokens.letters[end] != ord("."):
        return False
    return bool(hash_bytes(EMPTY_HASH, tokens.letters, token.start, end) == field.key)
