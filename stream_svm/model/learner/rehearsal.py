"""Rehearsal: a young model with `--interactions` takes more hinge steps on its recent examples.

One step for each example leaves most of a grid's cells short of their weights while examples are
few. So each new example is followed by some that are drawn from the latest that needed a step.
Their number falls as the model ages. Once it is 0, no example is kept.

An example is kept as its terms, so it is not read or encoded again. The draws are hashes of the
clock, so they depend on the order of the examples alone.
"""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.jit import compiled
from stream_svm.model.encoding.products import joint_key
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Stored, Table
from stream_svm.model.svm.mixture import LANES
from stream_svm.model.svm.weights import SparseVector

YOUTH = 16_000
"""Step t is followed by YOUTH / t rehearsals, rounded down."""
MOST_REHEARSALS = 8
KEPT_EXAMPLES = 512
KEPT_TERMS = 1 << 17
LONGEST_KEPT = KEPT_TERMS // 16
"""An example with more terms is not kept."""

_RING = record(oldest=0, examples=0, terms=0, longest=0)
"""The oldest example that is still whole, how many examples and terms have ever been kept, and the
most terms in one example. Number n of either kind is at n modulo the size of its table."""
_EXAMPLE = record(start=0, length=0, label=0, weight=0.0)
_TERM = record(row=np.uint32(0), value=np.float32(0), group=np.uint8(0))


class KeptExamples(NamedTuple):
    """Ring buffers of examples and of their terms. A term refers to the model's row by number."""

    ring: Table
    examples: Table
    terms: Table
    votes: Records
    """Working space for `score`. A rehearsal's votes are never judged, so the mixture stays."""

    @classmethod
    def empty(cls, with_room: bool) -> "KeptExamples":
        sizes = (_RING, 1), (_EXAMPLE, KEPT_EXAMPLES), (_TERM, KEPT_TERMS)
        ring, examples, terms = (Table.of(dtype, size * with_room) for dtype, size in sizes)
        return cls(ring, examples, terms, np.zeros(LANES, np.int8))

    @property
    def stored(self) -> Stored:
        return Stored(kept_ring=self.ring, kept_examples=self.examples, kept_terms=self.terms)

    @compiled
    def rehearsals(self, t: float) -> int:
        """How many rehearsals follow step t + 1. None do in a model with no room for examples."""
        return min(int(YOUTH / (t + 1)), MOST_REHEARSALS) * len(self.ring.rows)

    @compiled
    def most_terms(self, t: float, newest: int) -> int:
        """The most terms that those rehearsals can step on, if the new example has `newest`."""
        if not self.rehearsals(t):
            return 0
        longest: int = max(self.ring.rows[0].longest, min(newest, LONGEST_KEPT))
        return self.rehearsals(t) * longest

    @compiled
    def keep(self, x: SparseVector, label: int, weight: float) -> None:
        if len(x) > LONGEST_KEPT:
            return
        ring = self.ring.edit(0)
        example = self.examples.edit(ring.examples % KEPT_EXAMPLES)
        example.start, example.length = ring.terms, len(x)
        example.label, example.weight = label, weight
        for term in x:
            kept = self.terms.edit(ring.terms % KEPT_TERMS)
            kept.row, kept.value, kept.group = term.row, term.value, term.group
            ring.terms += 1
        ring.examples += 1
        ring.longest = max(ring.longest, len(x))
        ring.oldest = max(ring.oldest, ring.examples - KEPT_EXAMPLES)
        while self.examples.rows[ring.oldest % KEPT_EXAMPLES].start < ring.terms - KEPT_TERMS:
            ring.oldest += 1

    @compiled
    def size(self) -> int:
        return int(self.ring.rows[0].examples - self.ring.rows[0].oldest)

    @compiled
    def draw(self, t: float, rehearsal: int, terms: Records) -> tuple[int, int, float]:
        """Put a kept example's terms in `terms`. Return their count, its label and its weight."""
        bits = joint_key(joint_key(np.uint64(t), np.uint64(rehearsal)), np.uint64(0))
        number = self.ring.rows[0].oldest + np.int64(bits % np.uint64(self.size()))
        example = self.examples.rows[number % KEPT_EXAMPLES]
        for i in range(example.length):
            kept, term = self.terms.rows[(example.start + i) % KEPT_TERMS], terms[i]
            term.row, term.value, term.group = kept.row, kept.value, kept.group
        return example.length, example.label, example.weight
