"""Drift events: rises in the error, found by river's ADWIN. They only report.

The detector is fed the errors of each block of BLOCK examples. The blocks it has seen since it
last started are part of the model's state, so a restored model rebuilds it exactly.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from stream_svm.compiled.arrays import Bytes
from stream_svm.model.storage.state import DRIFT_BLOCKS, State

BLOCK = 32
NO_BLOCK = 255
ADWIN_SETTINGS = {"clock": 1, "max_buckets": 5, "min_window_length": 1, "grace_period": 10}
DELTA = 0.0001
UNIT = 2.0
"""ADWIN's threshold has a term that assumes values of about 0 to 1, and that would hide a burst
of errors in a block's mean. So a block's value is its errors over this, not over BLOCK."""


def _has_risen(blocks: Bytes) -> bool:
    """ADWIN does not say which way a change went. Judge by the split that shows it most clearly."""
    before = np.arange(1, len(blocks))
    shortfall = np.cumsum(blocks.mean() - blocks)[:-1] / np.sqrt(before * before[::-1])
    return bool(shortfall.max() > -shortfall.min())


class DriftDetector:
    """Follows one model's `State.blocks`. Make a new one if anything else changes those."""

    def __init__(self) -> None:
        self._adwin: Any = None

    def prepare(self, state: State) -> None:
        """Call it before any labelled example.

        Importing river.drift takes about a second. So a model that only scores never does, and
        the daemon does with the example that it warms up on, before it joins its group.
        """
        if self._adwin is None:
            self._restart(state.blocks[: state.totals["blocks"][0]])

    def _restart(self, blocks: Bytes) -> None:
        from river.drift import ADWIN

        self._adwin = ADWIN(delta=DELTA, **ADWIN_SETTINGS)
        for errors in blocks.tolist():
            self._adwin.update(errors / UNIT)

    def update(self, state: State, blocks: Iterable[int]) -> None:
        held = int(state.totals["blocks"][0])
        for errors in blocks:
            if held == DRIFT_BLOCKS:
                held //= 2
                state.blocks[:held] = state.blocks[held:]
                self._restart(state.blocks[:held])
            state.blocks[held] = errors
            held += 1
            self._adwin.update(errors / UNIT)
            if self._adwin.drift_detected:  # ADWIN starts afresh at its next update.
                state.totals["drift_events"] += _has_risen(state.blocks[:held])
                held = 0
        state.totals["blocks"] = held
