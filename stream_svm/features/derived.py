"""Derived features: numbers that stream-svm adds to a packed example, in four bytes each.

They wait in the state with their example, so this form must never change. An example that has any
is MARK, the example as it was, and then a map of maps. Each member of an inner map is MARK, the
number of its name, and its value in 1,024ths as a big-endian int16. MessagePack never uses MARK.
"""

import math

import numpy as np

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import Name, append_bytes

MARK = 0xC1
NAMES = (
    *("count_1h", "count_1d", "count_30d"),
    *("positives_1h", "positives_1d", "positives_30d"),
    *("idle", "positives_in_a_row", "run_age"),
    *("vs_usual", "lately_unusual"),
    *("reported_1d", "reported_7d", "reported_30d"),
    *("reported_share_1d", "reported_share_7d", "reported_share_30d"),
    *("days_since_reported", "days_since_outbreak", "outbreak_days"),
)
COUNT, POSITIVES, IDLE, RUN, RUN_AGE, VS_USUAL, LATELY = 0, 3, 6, 7, 8, 9, 10
REPORTED, REPORTED_SHARE, SINCE_REPORTED, SINCE_OUTBREAK, OUTBREAK_DAYS = 11, 14, 17, 18, 19
MEMBER_BYTES = 4

_UNIT = 1024.0
_LETTERS = np.frombuffer("".join(NAMES).encode(), np.uint8)
_BOUNDS = np.cumsum([0, *map(len, NAMES)])


def in_own_unit(name: str, value: float, coverage: float) -> float:
    """A count, seconds or a ratio, where the feature is its logarithm or root. To three digits.

    `coverage` is what `count_30d` was divided by.
    """
    if name in NAMES[POSITIVES:IDLE]:
        value = math.exp(value)
    elif name in NAMES[:VS_USUAL] + NAMES[REPORTED:REPORTED_SHARE]:
        value = math.expm1(value) * (coverage if name == "count_30d" else 1.0)
    elif name in NAMES[REPORTED_SHARE:SINCE_REPORTED]:
        value *= value
    return float(f"{value:.3g}") if name in NAMES else value


@compiled
def write_member(out: Bytes, at: int, name: int, value: float) -> int:
    """Write one derived feature at `at`, and return where the next one goes."""
    units = int(np.rint(min(max(value * _UNIT, -32767.0), 32767.0)))
    out[at], out[at + 1], out[at + 2], out[at + 3] = MARK, name, units >> 8 & 255, units & 255
    return at + MEMBER_BYTES


@compiled
def read_member(data: Bytes, at: int, path: Bytes, prefix: Name) -> tuple[Name, float]:
    name = append_bytes(path, prefix, _LETTERS, _BOUNDS[data[at + 1]], _BOUNDS[data[at + 1] + 1])
    return name, (np.int64(np.int8(data[at + 2])) * 256 + np.int64(data[at + 3])) / _UNIT
