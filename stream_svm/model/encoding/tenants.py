"""`--per FIELD`: each value of the field is a tenant, with a bias and weights of its own.

Its weights are those of the products of the tenant with the example's terms and crosses. They add
to the shared weights, and start at zero. They are never hashed into shared rows, so that all of
them can be found again and removed.
"""

from typing import Any

import numpy as np

from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import CATEGORY, DIGITS, PAIR, WORD
from stream_svm.limits import MAX_PRODUCTS
from stream_svm.model.encoding.kinds import MAGNITUDE, OWN, PLAIN, TENANT
from stream_svm.model.encoding.products import is_of, joint_key
from stream_svm.model.encoding.rows import UNKNOWN, add_row, admits, row_for
from stream_svm.model.encoding.terms import key_of
from stream_svm.model.losses import hinge_loss, zero_one_loss
from stream_svm.model.storage.state import State
from stream_svm.model.work import Work

SIZE = 1.5
"""Of a tenant's category or word. It comes far less often than the shared one, so it is larger."""


@compiled
def find_tenant(state: State, work: Work, tokens: int, learning: bool) -> None:
    """Set the field's tokens apart, and note the row of the first. Learning adds that row."""
    settings, example, first = state.settings[0], work.example[0], -1
    for i in range(tokens - 1, -1, -1):
        token = work.tokens.items[i]
        its_own = token.kind == CATEGORY and token.field_length == settings.per_length
        if its_own and is_of(work.tokens, i, settings.per_key, settings.per_length):
            token.kind, first = TENANT, i
    if first < 0:
        return
    token = work.tokens.items[first]
    row = row_for(state, token.key, TENANT)
    if row == UNKNOWN and learning and admits(state, TENANT, 0):
        name = work.tokens.letters[token.start : token.start + token.length]
        row = add_row(state, token.key, TENANT, name, token.field_length, state.core[0].rows)
    example.tenant, example.tenant_token = max(row, 0), first


@compiled
def offer_own(work: Work, size: int) -> int:
    """Offer the tenant's products, add its bias to the `size` terms, and return their count."""
    example = work.example[0]
    crosses = example.products
    for i in range(size):
        term = work.terms[i]
        if term.kind != MAGNITUDE and term.kind != PAIR and example.products < 2 * MAX_PRODUCTS:
            value = SIZE if term.kind in (CATEGORY, WORD, DIGITS) else term.value
            product = _offer(work, key_of(work.tokens, term), value, term.group)
            product.factors, product.tokens[1] = 2, term.token
    for i in range(min(crosses, 2 * MAX_PRODUCTS - example.products)):
        cross = work.products[i]
        product = _offer(work, cross.key, cross.value, cross.group)
        product.factors = 1 + cross.factors
        for factor in range(cross.factors):
            product.tokens[1 + factor] = cross.tokens[factor]
    bias = work.terms[size]
    bias.row, bias.token, bias.value = example.tenant, example.tenant_token, 1.0
    bias.kind, bias.group = TENANT, PLAIN
    return size + 1


@compiled
def _offer(work: Work, key: np.uint64, value: float, group: int) -> Any:
    example = work.example[0]
    product = work.products[example.products]
    product.key = joint_key(work.tokens.items[example.tenant_token].key, key)
    product.value, product.kind, product.group = value, OWN, group
    product.tokens[0] = example.tenant_token
    example.products += 1
    return product


@compiled
def count_tenant_losses(state: State, row: int, margin: float) -> None:
    tenant = state.tenants[row, 0]
    tenant.examples += 1
    tenant.zero_one_loss += zero_one_loss(margin)
    tenant.hinge_loss += hinge_loss(margin)
    state.tallied[row, 0] = True
