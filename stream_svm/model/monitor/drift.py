"""Drift events: rises in the error, found by river's ADWIN. They only report.

The detector is fed the errors of each block of BLOCK examples. The blocks it has seen since it
last started are part of the model's state, so a restored model rebuilds it exactly.
"""

from typing import Any

import numpy as np

# What river.drift.ADWIN wraps. That package imports SciPy, which takes a second and much memory.
from river._river_rust.drift import AdaptiveWindowing

from stream_svm.compiled.arrays import Bytes, Flags
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import allocated

BLOCK = 32
MOST_BLOCKS = 1024
ADWIN_SETTINGS = {"clock": 1, "max_buckets": 5, "min_window_length": 1, "grace_period": 10}
DELTA = 0.0001
UNIT = 2.0
"""ADWIN's threshold has a term that assumes values of about 0 to 1, and that would hide a burst
of errors in a block's mean. So a block's value is its errors over this, not over BLOCK."""

_COUNTS = record(
    block_errors=0,  # in the unfinished block
    blocks=0,  # how many are in the window
)


def _has_risen(blocks: Bytes) -> bool:
    """ADWIN does not say which way a change went. Judge by the split that shows it most clearly."""
    before = np.arange(1, len(blocks))
    shortfall = np.cumsum(blocks.mean() - blocks)[:-1] / np.sqrt(before * before[::-1])
    return bool(shortfall.max() > -shortfall.min())


class DriftDetector:
    def __init__(self) -> None:
        self.counts, self.blocks = allocated(_COUNTS, 1), np.zeros(MOST_BLOCKS, np.uint8)
        self.adwin: Any = None
        """Set it to None whenever anything else changes the blocks."""

    def update(self, errors: Flags, before: int) -> int:
        """Take whether each example was an error, after that many others. Return the events."""
        (unfinished, held), events = self.counts[0].item(), 0
        if self.adwin is None:
            self._restart(held)
        so_far = errors.cumsum() + unfinished
        counted = 0
        for total in so_far[(-1 - before) % BLOCK :: BLOCK].tolist():
            if held == MOST_BLOCKS:
                held //= 2
                self.blocks[:held] = self.blocks[held:]
                self._restart(held)
            self.blocks[held] = total - counted
            changed = self.adwin.update((total - counted) / UNIT)
            held, counted = held + 1, total
            if changed:
                events, held = events + _has_risen(self.blocks[:held]), 0
                self._restart(held)
        self.counts[0] = so_far[-1] - counted, held
        return events

    def _restart(self, held: int) -> None:
        self.adwin = AdaptiveWindowing(delta=DELTA, **ADWIN_SETTINGS)
        for errors in self.blocks[:held].tolist():
            if self.adwin.update(errors / UNIT):
                self.adwin = AdaptiveWindowing(delta=DELTA, **ADWIN_SETTINGS)
