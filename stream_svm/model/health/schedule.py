"""Which examples are sampled, and which are explained. It depends on the records alone."""

import numpy as np
from msgspec import Struct

from stream_svm.model.health.histograms import WINDOW

_ALL_SAMPLED = 2000
"""Every one of an input's first examples is sampled, unless they are wide."""
_WIDE = 32
_SHORTEST_GAP, _LONG_STREAM_GAP, _LONGEST_GAP = 10, 32, 256
_EXAMPLES_PER_GAP = 8192
_FIRST_EXPLAINED_GAP, _LAST_EXPLAINED_GAP = 32, 32_768
_JITTER = np.arange(1, WINDOW + 2) ** 3 * 0x9E3779B1 >> 20
"""Moves each sample within its gap, so as not to keep step with a pattern in the input."""


class Schedule(Struct):
    """Examples are numbered from 1. This is stored as the section `summary`."""

    examples: int = 0
    start: int = 0
    """How many of them came before this input, or these options."""
    next_sample: int = 1
    sampled: int = 0
    explained: int = 0
    fields: int = 0
    broken: int = 0
    """How many fields there are, and how many were broken at the end of the last window."""
    gap: int = 1
    """In this window, one example in so many is sampled."""
    values: int = 0
    """How many values this window's examples have held, which is what they cost."""

    def restart(self) -> None:
        self.start, self.next_sample, self.gap = self.examples, self.examples + 1, 1

    def take_samples(self, last: int) -> list[int]:
        """The numbers of this window's next samples, up to example `last`."""
        places = np.arange(self.sampled % WINDOW, WINDOW + 1)
        offsets = places * self.gap + _JITTER[places] % self.gap
        numbers = offsets + (self.next_sample - offsets[0])
        count = int(numbers[:-1].searchsorted(last, "right"))
        self.sampled, self.next_sample = self.sampled + count, int(numbers[count])
        taken: list[int] = numbers[:count].tolist()
        return taken

    def start_window(self) -> None:
        """The sample thins out as the stream gets long, and further if its examples are wide."""
        so_far, width = self.next_sample - self.start, self.values // WINDOW
        by_length = min(max(so_far // _EXAMPLES_PER_GAP, _SHORTEST_GAP), _LONG_STREAM_GAP)
        gap = min(max(by_length, width * 3 // 4), _LONGEST_GAP, max(so_far // WINDOW, 1))
        self.gap, self.values = 1 if so_far < _ALL_SAMPLED and width <= _WIDE else gap, 0

    def to_explain(self, count: int) -> list[int]:
        """Which of the next `count` examples to explain: four each time that the input doubles."""
        first = number = self.examples - self.start
        places: list[int] = []
        while True:
            gap = min(max(1 << number.bit_length() >> 3, _FIRST_EXPLAINED_GAP), _LAST_EXPLAINED_GAP)
            number += gap - number % gap
            if number > first + count:
                return places
            places.append(number - first - 1)
