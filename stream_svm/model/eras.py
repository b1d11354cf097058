"""Which of the steps saved with waiting examples are still in the model, after rollbacks.

A rollback cannot visit millions of waiting examples. So it begins a new era, and records how much
of each earlier era the model still holds. A *stamp* names an era and the learner's clock in it.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Records

_ERA = 2.0**42
"""More steps than any model will take."""


class Eras(NamedTuple):
    ends: tuple[float, ...] = ()
    """For each past era, the clock up to which its steps are in the model."""

    def stamp(self, clock: float) -> float:
        """The stamp of the step that is about to be taken. It is never 0."""
        return len(self.ends) * _ERA + clock + 1

    def hold(self, stamps: Floats) -> Flags:
        """Whether the model still holds the step with each of these stamps."""
        eras, steps = np.divmod(stamps, _ERA)
        held: Flags = steps <= np.array([*self.ends, math.inf])[eras.astype(int)]
        return held

    def after_rollback(self, older: "Eras", clock: float) -> "Eras":
        """The eras after a rollback to a model that had the `older` ones and that clock."""
        return Eras((*older.ends, clock, *[0.0] * (len(self.ends) - len(older.ends))))

    def clear_rolled_back(self, saved: Records) -> None:
        """Make examples forget what has been rolled back, so that it is not taken back again."""
        if self.ends:
            saved["weight"][~self.hold(saved["stamp"])] = 0
            for field in "stamp", "positive_since", "positive_until":
                saved[field][~self.hold(saved[field])] = 0
