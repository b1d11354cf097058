"""The whole of φ(x) for one example: its fields' own terms, then the products of several."""

from stream_svm.compiled.jit import compiled
from stream_svm.limits import MAX_PRODUCTS
from stream_svm.model.encoding.crosses import offer_crosses
from stream_svm.model.encoding.grids import offer_grids
from stream_svm.model.encoding.products import look_up
from stream_svm.model.encoding.tenants import find_tenant, offer_own
from stream_svm.model.encoding.terms import TERMS_PER_TOKEN, encode, observe_numbers
from stream_svm.model.storage.room import Room
from stream_svm.model.storage.state import LEARNERS, NAME_CHUNK, State
from stream_svm.model.work import GRIDS, MOST_FACTORS, Work


@compiled
def fill_terms(state: State, work: Work, tokens: int, learning: bool) -> int:
    """Fill `work.terms` from that many tokens, and return their count.

    Learning also adds rows and updates the statistics, in ways that cannot change this example's
    score: a new row's weights are zero, and the statistics are updated last.
    """
    settings, example = state.settings[0], work.example[0]
    example.tenant = example.products = 0
    if settings.per:
        find_tenant(state, work, tokens, learning)
    size = encode(state, work.tokens, tokens, work.terms, learning)
    if settings.combines:
        offer_crosses(state, work, size)
        if example.tenant:
            size = offer_own(work, size)
        if settings.interactions:
            offer_grids(state, work, tokens)
        size = look_up(state, work, size)
    if learning and not settings.raw_terms:
        observe_numbers(state, work.tokens, tokens)
    return size


@compiled
def room_needed(state: State, work: Work, tokens: int) -> Room:
    """The most that learning these tokens can add."""
    settings, last = state.settings[0], work.tokens.items[max(tokens - 1, 0)]
    rows = TERMS_PER_TOKEN * tokens
    chunks = TERMS_PER_TOKEN * ((last.start + last.length) // NAME_CHUNK + tokens)
    if settings.combines:
        products = longest = 0
        for cross in range(settings.crosses):
            products += min(rows, MAX_PRODUCTS) ** settings.cross_widths[cross]
        products = min(products, MAX_PRODUCTS)
        products = min(products + settings.per * (rows + products), 2 * MAX_PRODUCTS)
        products += settings.interactions * GRIDS
        for i in range(tokens):
            longest = max(longest, work.tokens.items[i].length)
        rows += products
        chunks += products * (MOST_FACTORS * (longest + 1) // NAME_CHUNK + 1)
    return Room(rows, chunks, rows * min(settings.outputs, 1 + LEARNERS) * settings.multiclass)
