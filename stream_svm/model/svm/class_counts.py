"""How often each class has been taught, and so which take part and what they weigh."""

from typing import NamedTuple

from stream_svm.compiled.arrays import Floats
from stream_svm.compiled.jit import compiled
from stream_svm.model.batches import NO_CLASS

_LEAST_TEMPERING = 0.02
"""A floor on `tempering`, so that one very rare class cannot stall the learning of the others."""


class ClassCounts(NamedTuple):
    counts: Floats
    weights: Floats
    """From `--class-weight`, unless that is `balanced`."""
    balanced: bool
    declared: int
    """How many classes take part before any example has taught them."""
    multiclass: bool

    @compiled
    def is_known(self, number: int) -> bool:
        """A class takes part once it is declared or taught, whenever it was given its number."""
        return number < self.declared or (number < len(self.counts) and self.counts[number] > 0)

    @compiled
    def best(self, scores: Floats, but: int) -> int:
        """The highest-scoring known class other than `but`."""
        best = NO_CLASS
        for number in range(len(self.counts)):
            rival = number != but and self.is_known(number)
            if rival and (best == NO_CLASS or scores[number] > scores[best]):
                best = number
        return best

    @compiled
    def weight(self, label: int) -> float:
        """Balanced weights give each class taught so far the same total, and they average 1."""
        if not self.balanced:
            return float(self.weights[label])
        examples, classes = 0.0, 0
        for count in self.counts:
            examples += count
            classes += count > 0
        return float(examples / (classes * self.counts[label]))

    @compiled
    def tempering(self) -> float:
        """What the default learner multiplies class weights by: Σweight / Σweight² over examples.

        Its steps stop near margin 1, so a rare class's weight of 250 would count for little more
        than 1. This keeps the ratio between classes by making the light ones lighter instead.
        """
        weights = squares = 0.0
        for label, count in enumerate(self.counts):
            if count:
                weight = self.weight(label)
                weights += count * weight
                squares += count * weight * weight
        return max(weights / squares, _LEAST_TEMPERING)
