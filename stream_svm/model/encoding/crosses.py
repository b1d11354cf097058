"""`--cross A,B`: the product of each term of A with each term of B.

A number takes part by its z-score and its knots, so a cross of a category with a number is a curve
for each value, and a cross of two numbers is a surface. Magnitudes are left out.
"""

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.errors import BadUsage
from stream_svm.limits import MAX_PRODUCTS
from stream_svm.model.encoding.products import FIELD, Products, belongs_to, field_named, joint_key
from stream_svm.model.encoding.scaling import LARGEST
from stream_svm.model.encoding.terms import Example, key_of
from stream_svm.model.encoding.vocabulary import CROSS, MAGNITUDE
from stream_svm.model.svm.weights import PLAIN
from stream_svm.options import ModelOptions

MOST_CROSSES = 64
MOST_CROSSED_FIELDS = 4


def crosses_of(options: ModelOptions) -> Records:
    """[cross, field], as FIELD. The places that a cross does not use have a length of 0."""
    crosses = sorted({tuple(sorted(_fields(cross, options))) for cross in options.cross})
    if len(crosses) > MOST_CROSSES:
        raise BadUsage(f"--cross may be given {MOST_CROSSES} times at most")
    table = np.zeros((len(crosses), MOST_CROSSED_FIELDS), FIELD)
    for i, fields in enumerate(crosses):
        table[i, : len(fields)] = [field_named("--cross", field) for field in fields]
    return table


def _fields(cross: str, options: ModelOptions) -> list[str]:
    fields = cross.split(",")
    if not 2 <= len(fields) <= MOST_CROSSED_FIELDS:
        raise BadUsage(
            f"--cross takes 2 to {MOST_CROSSED_FIELDS} fields with commas between, not {cross!r}"
        )
    if set(fields) & set(options.per):
        raise BadUsage(
            f"--cross and --per both name {options.per[0]!r}. --per already crosses it with every "
            "feature and every --cross."
        )
    return fields


@compiled
def width_of(cross: Records) -> int:
    width = 0
    for field in cross:
        width += field.length > 0
    return width


@compiled
def add_crosses(
    crosses: Records, members: Ints, example: Example, size: int, products: Products
) -> None:
    """Cross the first `size` terms, up to MAX_PRODUCTS.

    `members[field]` is working space: how many terms a field of the cross has, and then those.
    """
    for cross in crosses:
        width, combinations = width_of(cross), 1
        for field in range(width):
            count = 0
            for i in range(size):
                term = example.terms[i]
                if count < MAX_PRODUCTS and term.kind != MAGNITUDE:
                    token, members[field, 1 + count] = example.tokens.items[term.token], i
                    count += belongs_to(example.tokens, token, cross[field])
            members[field, 0] = count
            combinations *= count
        for combination in range(min(combinations, MAX_PRODUCTS - products.used[0])):
            _add_product(members[:width], combination, example, products)


@compiled
def _add_product(members: Ints, combination: int, example: Example, products: Products) -> None:
    """`combination` has a digit for each field, which chooses among that field's terms."""
    product = products.append(CROSS, PLAIN, 1.0)
    product.key, product.factors = CROSS, len(members)
    for field in range(len(members)):
        combination, digit = divmod(combination, members[field, 0])
        term = example.terms[members[field, 1 + digit]]
        product.key = joint_key(product.key, key_of(example.tokens, term))
        product.value = min(max(product.value * term.value, -LARGEST), LARGEST)
        product.group, product.tokens[field] = max(product.group, term.group), term.token
