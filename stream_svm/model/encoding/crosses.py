"""`--cross A,B`: the product of each term of A with each term of B.

A number takes part by its z-score and its knots, so a cross of a category with a number is a curve
for each value, and a cross of two numbers is a surface. Magnitudes are left out.
"""

from stream_svm.compiled.jit import compiled
from stream_svm.limits import MAX_PRODUCTS
from stream_svm.model.encoding.kinds import CROSS, MAGNITUDE, PLAIN
from stream_svm.model.encoding.products import is_of, joint_key
from stream_svm.model.encoding.scaling import LARGEST
from stream_svm.model.encoding.terms import key_of
from stream_svm.model.storage.state import State
from stream_svm.model.work import Work


@compiled
def offer_crosses(state: State, work: Work, size: int) -> None:
    """From the first `size` terms. They are the example's first products, up to MAX_PRODUCTS."""
    settings, example = state.settings[0], work.example[0]
    for cross in range(settings.crosses):
        fields, combinations = settings.cross_widths[cross], 1
        for field in range(fields):
            key, length = settings.cross_keys[cross, field], settings.cross_lengths[cross, field]
            count = 0
            for i in range(size):
                term = work.terms[i]
                if count < MAX_PRODUCTS and term.kind != MAGNITUDE:
                    work.members[field, 1 + count] = i
                    count += is_of(work.tokens, term.token, key, length)
            work.members[field, 0] = count
            combinations *= count
        for combination in range(min(combinations, MAX_PRODUCTS - example.products)):
            _offer(work, fields, combination)


@compiled
def _offer(work: Work, fields: int, combination: int) -> None:
    """`combination` has a digit for each field, which chooses among that field's terms."""
    product = work.products[work.example[0].products]
    product.key, product.value, product.group = CROSS, 1.0, PLAIN
    product.kind, product.factors = CROSS, fields
    for field in range(fields):
        combination, digit = divmod(combination, work.members[field, 0])
        term = work.terms[work.members[field, 1 + digit]]
        product.key = joint_key(product.key, key_of(work.tokens, term))
        product.value = min(max(product.value * term.value, -LARGEST), LARGEST)
        product.group, product.tokens[field] = max(product.group, term.group), term.token
    work.example[0].products += 1
