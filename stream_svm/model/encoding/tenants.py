"""`--per FIELD`: each value of the field is a tenant, with a bias and weights of its own.

Its weights are those of the products of the tenant with the example's terms and crosses. They add
to the shared weights, and start at zero. They are never hashed into shared rows, so that all of
them can be found again and removed.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.jit import compiled
from stream_svm.errors import BadUsage
from stream_svm.features.tokens import CATEGORY, DIGITS, PAIR, WORD
from stream_svm.limits import MAX_PRODUCTS
from stream_svm.model.budget import CELL_BYTES, Budget
from stream_svm.model.encoding.products import FIELD, Products, belongs_to, field_named, joint_key
from stream_svm.model.encoding.terms import Example, key_of
from stream_svm.model.encoding.vocabulary import MAGNITUDE, OWN, TENANT, Vocabulary
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table
from stream_svm.model.svm.weights import DETAIL, PLAIN
from stream_svm.options import ModelOptions

SIZE = 1.5
"""The value of a tenant's own term for a category. It is rarer than the shared one, so larger."""
WORD_SIZE = 1.05
"""The value of its own term for a word. A text has many, so at a larger size they would take most
of each step from the shared weights."""
NO_TENANT = 0
TENANT_TOTALS = record(rows=0, examples=0, zero_one_loss=0, hinge_loss=0.0)
_SHARE_OF_FREE_ROOM = 1 / 16
"""A tenant may grow while it takes less than this share of the room that is still free."""


class Tenants(NamedTuple):
    """The `--per` field, and which rows belong to which tenant. Without `--per`, all are empty."""

    field: Records
    owners: Table
    """[row]: the row of the tenant that it belongs to, or NO_TENANT."""
    totals: Table
    """[a tenant's row]: how many rows it owns, and its examples and their losses."""

    @classmethod
    def of(cls, options: ModelOptions) -> "Tenants":
        if len(options.per) > 1:
            raise BadUsage(f"--per takes one field, not {len(options.per)}")
        field = np.array([field_named("--per", name) for name in options.per], FIELD)
        return cls(field, Table.of(np.uint32, 0), Table.of(TENANT_TOTALS, 0))

    def grown(self, rows: int) -> "Tenants":
        if not len(self.field) or rows == len(self.owners.rows):
            return self
        return Tenants(self.field, self.owners.grown(rows), self.totals.grown(rows))

    @compiled
    def may_grow(self, tenant: int, budget: Budget) -> bool:
        """Whether a tenant may have another row. For NO_TENANT, whether there may be a new one."""
        size = (self.totals.rows[tenant].rows + 1) * (budget.row_bytes + CELL_BYTES)
        return bool(size < _SHARE_OF_FREE_ROOM * budget.free_bytes())

    @compiled
    def give(self, row: int, tenant: int) -> None:
        self.owners.put(row, tenant)
        self.totals.edit(tenant).rows += 1

    @compiled
    def find(self, vocabulary: Vocabulary, example: Example) -> tuple[int, int]:
        """Mark the field's tokens as TENANT. Return the first one's row, and its token number."""
        tokens, first = example.tokens, ABSENT
        for i in range(example.length - 1 if len(self.field) else -1, -1, -1):
            token = tokens.items[i]
            is_value = token.kind == CATEGORY and token.field_length == self.field[0].length
            if is_value and belongs_to(tokens, token, self.field[0]):
                token.kind, first = TENANT, i
        if first == ABSENT:
            return NO_TENANT, first
        token = tokens.items[first]
        row = vocabulary.find(token.key, TENANT)
        if row == ABSENT and example.learning and self.may_grow(NO_TENANT, vocabulary.budget):
            name = tokens.letters[token.start : token.start + token.length]
            row = vocabulary.add(token.key, TENANT, name, token.field_length)
            self.give(row, row)
        return max(row, NO_TENANT), first


@compiled
def add_tenant(
    row: int, token: int, example: Example, size: int, products: Products, legacy: bool
) -> int:
    """List the tenant's products, add its bias to the `size` terms, and return their count."""
    crosses, key = products.used[0], example.tokens.items[token].key
    for term in example.terms[:size]:
        if term.kind != MAGNITUDE and term.kind != PAIR and products.used[0] < 2 * MAX_PRODUCTS:
            value = SIZE if term.kind in (CATEGORY, WORD, DIGITS) else term.value
            product = _own(products, token, term.group, value)
            if term.kind in (WORD, DIGITS) and not legacy:
                product.value, product.group = WORD_SIZE, DETAIL
            product.key = joint_key(key, key_of(example.tokens, term))
            product.factors, product.tokens[1] = 2, term.token
    for cross in products.items[: min(crosses, 2 * MAX_PRODUCTS - products.used[0])]:
        product = _own(products, token, cross.group, cross.value)
        product.key, product.factors = joint_key(key, cross.key), 1 + cross.factors
        for factor in range(cross.factors):
            product.tokens[1 + factor] = cross.tokens[factor]
    bias = example.terms[size]
    bias.row, bias.token, bias.value, bias.kind, bias.group = row, token, 1.0, TENANT, PLAIN
    return size + 1


@compiled
def _own(products: Products, token: int, group: Any, value: float) -> Any:
    product = products.append(OWN, group, value)
    product.tokens[0] = token
    return product
