"""Running statistics of a numeric feature, which a wild value cannot ruin.

The mean starts as the median of the first three values. After that, a value counts for no more
than REACH standard deviations. While the deviation is not yet known, a value counts for no more
than the most extreme one before it, so it takes two to set a scale.
"""

import math
from typing import Any

from stream_svm.compiled.jit import compiled
from stream_svm.model.storage.sections import record

LARGEST = 1e100
"""Numbers are clipped to this size, so that their squares and products stay finite."""
REACH = 8.0
HORIZON = 20_000.0
"""The statistics follow about this many of the latest values."""
CLIP = 3.0
"""A z-score is clipped to this size."""

MOMENTS = record(
    count=0.0,
    born=0.0,  # the step at which the feature first came
    mean=0.0,
    variance=0.0,
    lowest=0.0,
    highest=0.0,
)


@compiled
def observe(moments: Any, value: float, clock: float) -> None:
    moments.count += 1
    if moments.count == 1:
        moments.born = clock
        moments.mean = moments.lowest = moments.highest = value
        return
    if moments.count > 3 and moments.variance > 0:
        reach = REACH * math.sqrt(moments.variance)
        deviation = min(max(value - moments.mean, -reach), reach)
    else:
        deviation = min(max(value, moments.lowest), moments.highest) - moments.mean
    if moments.count <= 3:
        moments.mean += deviation
    else:
        share = 1 / min(moments.count - 2, HORIZON)
        moments.mean += share * deviation
        moments.variance = (1 - share) * (moments.variance + share * deviation * deviation)
    moments.lowest = min(moments.lowest, value)
    moments.highest = max(moments.highest, value)


@compiled
def presence(moments: Any, clock: float) -> float:
    """The share of examples that had this feature, since a little before the first that did."""
    return float(min(moments.count / (clock - moments.born + min(moments.born + 1, 10.0)), 1.0))
