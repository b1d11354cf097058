"""Which examples are sampled, and which are explained. It depends on the records alone."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_svm.model.health.histograms import WINDOW

_ALL_SAMPLED = 2000
"""Every one of an input's first examples is sampled, unless they are wide."""
_WIDE = 32
_SHORTEST_GAP, _LONG_STREAM_GAP, _LONGEST_GAP = 8, 64, 256
_EXAMPLES_PER_GAP = 2048
_FIRST_EXPLAINED_GAP, _LAST_EXPLAINED_GAP = 32, 32_768
_OFTEN_EXPLAINED = 4096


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
    """In this window, one example in about so many is sampled."""
    values: int = 0
    """How many values this window's examples have held, which is what they cost."""

    def restart(self) -> None:
        self.start, self.next_sample, self.gap = self.examples, self.examples + 1, 1

    def resume(self) -> None:
        """Go on from what was stored, which in format 2 had no gap."""
        young = self.examples - self.start < _ALL_SAMPLED
        self.gap = self.gap or (1 if young else _SHORTEST_GAP)
        self.next_sample = max(self.next_sample, self.examples + 1)

    def take_samples(self, last: int) -> list[int]:
        """The numbers of this window's next samples, up to example `last`."""
        steps = self._steps(self.sampled, WINDOW - self.sampled % WINDOW)
        numbers = self.next_sample + np.append(0, steps.cumsum())
        count = int(numbers[:-1].searchsorted(last, "right"))
        self.sampled, self.next_sample = self.sampled + count, int(numbers[count])
        taken: list[int] = numbers[:count].tolist()
        return taken

    def start_window(self, last_sample: int) -> None:
        """The sample thins out as the stream gets long, and further if its examples are wide."""
        so_far, width = last_sample - self.start, self.values // WINDOW
        by_length = min(max(so_far // _EXAMPLES_PER_GAP, _SHORTEST_GAP), _LONG_STREAM_GAP)
        by_width = min(2 * width - _WIDE // 2, _LONGEST_GAP, 3 * so_far // WINDOW)
        young = so_far < _ALL_SAMPLED and width <= _WIDE
        self.gap, self.values = 1 if young else max(by_length, by_width), 0
        self.next_sample = last_sample + int(self._steps(self.sampled - 1, 1)[0])

    def _steps(self, first: int, count: int) -> NDArray[np.int64]:
        """From each of these samples to the next. They vary, to avoid patterns in the input."""
        noise: NDArray[Any] = np.arange(first, first + count, dtype=np.uint64)
        for _ in range(2):
            noise = (noise ^ noise >> 32) * np.uint64(0x9E3779B97F4A7C15) >> 32
        return 1 + noise.astype(np.int64) % (2 * self.gap - 1)

    def to_explain(self, count: int) -> list[int]:
        """Which of the next `count` examples to explain: a few each time the input doubles."""
        first = number = self.examples - self.start
        places: list[int] = []
        while True:
            each_doubling = 8 if number < _OFTEN_EXPLAINED else 2
            gap = (1 << number.bit_length()) // (2 * each_doubling)
            gap = min(max(gap, _FIRST_EXPLAINED_GAP), _LAST_EXPLAINED_GAP)
            number += gap - number % gap
            if number > first + count:
                return places
            places.append(number - first - 1)
