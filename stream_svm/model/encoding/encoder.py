"""The whole of φ(x) for one example: its fields' own terms, and then the products of several.

A model with no products passes None for its `Combiner`, and so compiles none of that code.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import FULL
from stream_svm.limits import MAX_PRODUCTS
from stream_svm.model.budget import NAME_CHUNK, Room
from stream_svm.model.encoding.crosses import MOST_CROSSED_FIELDS, add_crosses, width_of
from stream_svm.model.encoding.grids import GRIDS, Grids, add_grids
from stream_svm.model.encoding.products import MOST_FACTORS, Products
from stream_svm.model.encoding.tenants import NO_TENANT, Tenants, add_tenant
from stream_svm.model.encoding.terms import (
    TERMS_PER_TOKEN,
    Example,
    Scaler,
    encode_tokens,
    observe_numbers,
)
from stream_svm.model.encoding.vocabulary import GRID, OWN, TENANT, Vocabulary
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.svm.weights import TERM

_MOST_PRODUCTS = 2 * MAX_PRODUCTS + GRIDS


class Combiner(NamedTuple):
    """`--cross`, `--per` and `--interactions`, and then working space for them."""

    crosses: Records
    tenants: Tenants
    interactions: bool
    legacy: bool
    """Whether to make the terms of a model from before 0.3."""
    products: Products
    members: Ints
    grids: Grids


class _PerThread(threading.local):
    """Working space that a thread's models share. No result depends on what is left in it."""

    def __init__(self) -> None:
        self.terms = np.zeros(FULL * TERMS_PER_TOKEN + _MOST_PRODUCTS + 1, TERM)
        self.products = Products.empty(_MOST_PRODUCTS)
        self.members = np.zeros((MOST_CROSSED_FIELDS, 1 + MAX_PRODUCTS), np.int64)
        self.grids = Grids.empty()


this_thread = _PerThread()


@compiled
def encode(
    vocabulary: Vocabulary, scaler: Scaler | None, combiner: Combiner | None, example: Example
) -> tuple[int, int]:
    """Fill in the example's terms. Return their count, and the row of its tenant.

    Learning also adds rows and updates the statistics, in ways that cannot change this example's
    score: a new row's weights are zero, and the statistics are updated last.
    """
    tenant = token = NO_TENANT
    if combiner is not None:
        tenant, token = combiner.tenants.find(vocabulary, example)
    size = encode_tokens(vocabulary, scaler, example)
    if combiner is not None:
        products = combiner.products
        products.used[0] = 0
        add_crosses(combiner.crosses, combiner.members, example, size, products)
        if tenant != NO_TENANT:
            size = add_tenant(tenant, token, example, size, products, combiner.legacy)
        if combiner.interactions:
            add_grids(combiner.grids, scaler, example, products, combiner.legacy)
        size = _add_known_products(vocabulary, products, example.terms, size)
    observe_numbers(scaler, example)
    return size, tenant


@compiled
def _add_known_products(
    vocabulary: Vocabulary, products: Products, terms: Records, size: int
) -> int:
    items = products.items[: products.used[0]]
    for product in items:
        vocabulary.by_key.prefetch_slot(product.key)
    for product in items:
        vocabulary.by_key.prefetch_key(product.key)
    for i in range(len(items)):
        items[i].row = vocabulary.find(items[i].key, items[i].kind)
        size = _append(terms, size, items[i], i)
    return size


@compiled
def add_new_products(
    vocabulary: Vocabulary, combiner: Combiner, example: Example, size: int, tenant: int
) -> int:
    """Give a row and a term to each product that has none, as far as the bounds allow."""
    products = combiner.products
    for i in range(products.used[0]):
        product = products.items[i]
        if product.row != ABSENT:
            continue
        product.row = vocabulary.find(product.key, product.kind)
        owner = tenant if product.kind == OWN else NO_TENANT
        if product.row == ABSENT and may_add(vocabulary, combiner.tenants, product.kind, owner):
            name = products.name[: products.write_name(product, example.tokens)]
            product.row = vocabulary.add(product.key, product.kind, name, 0)
            if owner != NO_TENANT:
                combiner.tenants.give(product.row, owner)
        size = _append(example.terms, size, product, i)
    return size


@compiled
def may_add(vocabulary: Vocabulary, tenants: Tenants, kind: int, owner: int) -> bool:
    """Whether an ABSENT key may have a row. Grids leave half of the named rows to the rest."""
    budget, size = vocabulary.budget, vocabulary.budget.size[0]
    if kind == GRID:
        roomy = 2 * size.rows < budget.named_rows and 2 * budget.used_bytes() < budget.naming_bytes
        return bool(roomy and not size.first_shared)
    return kind not in (TENANT, OWN) or tenants.may_grow(owner, budget)


@compiled
def _append(terms: Records, size: int, product: Any, i: int) -> int:
    term = terms[np.uint64(size)]
    term.row, term.token, term.value = product.row, i, product.value
    term.kind, term.group = product.kind, product.group
    return size + int(product.row != ABSENT)


@compiled
def most_added(combiner: Combiner | None, example: Example, cells_per_row: int) -> Room:
    """The most that learning this example can add to the model."""
    tokens, count = example.tokens.items, example.length
    last = tokens[max(count - 1, 0)]
    rows = TERMS_PER_TOKEN * count
    chunks = TERMS_PER_TOKEN * ((last.start + last.length) // NAME_CHUNK + count)
    if combiner is not None:
        products = longest = 0
        for cross in combiner.crosses:
            products += min(rows, MAX_PRODUCTS) ** width_of(cross)
        products = min(products, MAX_PRODUCTS)
        products += len(combiner.tenants.field) * (rows + products)
        products = min(products, 2 * MAX_PRODUCTS) + combiner.interactions * GRIDS
        for token in tokens[:count]:
            longest = max(longest, token.length)
        rows += products
        chunks += products * (MOST_FACTORS * (longest + 1) // NAME_CHUNK + 1)
    return Room(rows, chunks, rows * cells_per_row)
