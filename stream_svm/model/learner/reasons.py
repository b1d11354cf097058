"""`--reasons`: the fields that pushed a score most, as they were when it was scored.

Flags are decided after the loop, when the weights have moved on. So the loop notes the largest
contributions of every example that may yet be flagged, by the numbers of their tokens, for the
price of one more dot product. Only those that are flagged are walked again, for names and values.
"""

import math
import threading
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Bytes, Floats, Ints, Objects, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import WIDTH, copy_bytes, load, total
from stream_svm.features import derived, tokens
from stream_svm.features.tokens import DIGITS, FULL, MAX_NAME_BYTES, NUMBER, WORD, Tokens
from stream_svm.features.walk import Rules, walk
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.batches import NO_CLASS, NOT_FLAGGED, SCORE, Batch
from stream_svm.model.encoding.encoder import Combiner
from stream_svm.model.encoding.terms import Example
from stream_svm.model.encoding.vocabulary import CROSS, OWN
from stream_svm.model.storage.sections import record
from stream_svm.model.svm.ensemble import Ensemble
from stream_svm.model.svm.pegasos import Pegasos
from stream_svm.model.svm.weights import SparseVector, U, V

_FOUND = record(row=0, kind=0, start=0, field_end=0, end=0, number=0.0, contribution=0.0)
"""A reason's token. Its name is in a buffer beside these."""
_LARGEST_WHOLE_FLOAT = 2**53


class FieldContribution(msgspec.Struct, gc=False):
    feature: str
    value: float | str
    contribution: float


class Shares(NamedTuple):
    """Working space, in which one example's score is split among its tokens."""

    by_token: Floats
    sums: Floats
    """Like `Scratch.sums`, which cannot be reused here because the step still needs it."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.shares = Shares(np.zeros(FULL), np.zeros((MAX_CLASSES, 2, WIDTH)))


this_thread = _PerThread()


@compiled
def note_reasons(
    svm: Pegasos | Ensemble,
    combiner: Combiner | None,
    example: Example,
    size: int,
    batch: Batch,
    i: int,
    shares: Shares,
) -> None:
    """Fill in `batch.largest[i]` for the example that has just been scored, on `size` terms."""
    predicted, multiclass = batch.saved[i].predicted, svm.classes.multiclass
    if predicted != NO_CLASS:
        output, rising = predicted * multiclass, multiclass or predicted or batch.wanted.for_flags
        _split_score(svm, combiner, example.terms[:size], example.t, output, shares)
        _keep_largest(shares.by_token[: example.length], 1.0 if rising else -1.0, batch.largest[i])


@compiled
def _split_score(
    svm: Pegasos | Ensemble,
    combiner: Combiner | None,
    x: SparseVector,
    t: float,
    output: int,
    shares: Shares,
) -> None:
    """Add each term's wⱼ·xⱼ to its token. The terms of a number, which are adjacent, go as one."""
    (of_v, of_u), sums, start = svm.blend(t), shares.sums[output], 0
    for end in range(1, len(x) + 1):
        term = x[start]
        if end < len(x) and x[end].token == term.token and max(x[end].kind, term.kind) < CROSS:
            continue
        svm.w.dot(x[start:end], shares.sums)
        part, start = total(of_v * load(sums[V]) + of_u * load(sums[U])), end
        if term.kind < CROSS:
            shares.by_token[term.token] += part
        elif combiner is not None:
            _split_product(combiner.products.items[term.token], part, shares.by_token)


@compiled
def _split_product(product: Any, part: float, by_token: Floats) -> None:
    """Its fields share it equally. A tenant's own weight for a feature counts as that feature's."""
    first = 1 if product.kind == OWN else 0
    for factor in range(first, product.factors):
        by_token[product.tokens[factor]] += part / (product.factors - first)


@compiled
def _keep_largest(by_token: Floats, sign: float, largest: Records) -> None:
    """Fill `largest` in the order of sign × contribution, and clear `by_token` for the next."""
    size, least = 0, -math.inf
    for token, part in enumerate(by_token):
        by_token[token] = 0.0
        if sign * part <= least or not part:
            continue
        size = min(size + 1, len(largest))
        place = size - 1
        while place and sign * largest[place - 1].contribution < sign * part:
            largest[place] = largest[place - 1]
            place -= 1
        largest[place].token, largest[place].contribution = token, part
        if size == len(largest):
            least = sign * largest[size - 1].contribution


def named_reasons(
    batch: Batch, rules: Rules, entities: tuple[str, ...], coverage: Floats | None
) -> Objects:
    """For each step: a list of FieldContribution, or None unless it is a flagged prediction."""
    reasons = np.empty(len(batch.starts), object)
    if not batch.largest.size:
        return reasons
    passed = batch.saved["flag"][: len(reasons)] == NOT_FLAGGED
    rows = ((batch.actions & SCORE > 0) & ~passed).nonzero()[0]
    largest = batch.largest[rows]
    most = np.count_nonzero(largest["contribution"])
    found, letters = np.empty(most, _FOUND), np.empty(most * MAX_NAME_BYTES, np.uint8)
    count, length = _find_tokens(
        batch.data, batch.starts[rows], rules, tokens.this_thread.tokens, largest, found, letters
    )
    names, prefixes = letters[:length].tobytes(), tuple(f"{entity}." for entity in entities)
    lists: list[list[FieldContribution]] = [[] for _ in rows]
    for row, kind, start, field_end, end, number, contribution in found[:count].tolist():
        field = names[start:field_end].decode(errors="ignore")
        if kind == NUMBER:
            covered = 1.0 if coverage is None else coverage[rows[row]]
            value: float | str = _number(field, number, prefixes, covered)
        else:
            cut = "…" if end - start == MAX_NAME_BYTES else ""
            value = _words(names[field_end + 1 : end].decode(errors="ignore"), kind) + cut
        lists[row].append(FieldContribution(field, value, contribution))
    reasons[rows] = np.fromiter(lists, object, len(lists))
    return reasons


def _number(field: str, number: float, entity_prefixes: tuple[str, ...], coverage: float) -> float:
    if field.startswith(entity_prefixes):
        number = derived.in_own_unit(field.rpartition(".")[2], number, coverage)
    return int(number) if number.is_integer() and abs(number) < _LARGEST_WHOLE_FLOAT else number


def _words(text: str, kind: int) -> str:
    """As features/text.py names them. A WORD has a space only if its script is written without."""
    if kind == DIGITS:
        return f"<{text[1:]}-digit number>"
    return text.replace(" ", "") if kind == WORD else text


@entry_point
def _find_tokens(
    data: Bytes,
    starts: Ints,
    rules: Rules,
    work: Tokens,
    largest: Records,
    found: Records,
    letters: Bytes,
) -> tuple[int, int]:
    """Return how many it has found, and the length of their names."""
    count = at = 0
    for row, start in enumerate(starts):
        walk(data, start, rules, work)
        for entry in largest[row]:
            if entry.contribution:
                token, reason = work.items[entry.token], found[count]
                copy_bytes(letters, at, work.letters, np.int64(token.start), np.int64(token.length))
                reason.row, reason.kind, reason.start = row, token.kind, at
                reason.field_end, reason.end = at + token.field_length, at + token.length
                reason.number, reason.contribution = token.value, entry.contribution
                count, at = count + 1, reason.end
    return count, at
