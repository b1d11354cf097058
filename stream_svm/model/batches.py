"""What goes into the model and what comes out, as columns with one entry for each example."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.errors import Fault

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

UNLABELLED = -1
SCORE_NOW = -1
NO_CLASS = -1
"""What a `--multiclass` model predicts until it has been taught a class."""
_NIL = 0xC0


class Packed(NamedTuple):
    """Raw features as MessagePack, which the kernel walks without touching a Python object.

    Example i is `data[bounds[i]:bounds[i + 1]]`. Those bytes stand alone, so they can wait in
    the state for a late label. An example listed in `faults` must not be run.
    """

    data: bytes
    bounds: Ints
    faults: dict[int, Fault]

    @property
    def has_features(self) -> Flags:
        flags: Flags = np.frombuffer(self.data, np.uint8)[self.bounds[:-1]] != _NIL
        return flags


class Recall(NamedTuple):
    """Links late labels to what the model said at prediction time.

    A memo is one row of `memos`, `Model.memo_width` wide: all that the losses, the calibration
    and the choice of lanes need of a prediction. Rows only widen, and zeros pad an older one.

    Where `sources[i]` is SCORE_NOW, example i is scored and its memo is written to `memos[i]`.
    Otherwise example i is a late label: it is judged by `memos[sources[i]]` and then learned.
    That row was filled by the caller or by an earlier example of the same batch.
    """

    sources: Ints
    memos: Floats


class Examples(NamedTuple):
    """A batch to run in order. `starts` point into `data`, at packed examples."""

    data: bytes
    starts: Ints
    labels: Ints
    """Class numbers (binary: 0 negative, 1 positive), or UNLABELLED."""
    weights: Floats
    recall: Recall | None = None


class Scores(NamedTuple):
    """What the model said of each example before learning it. Undefined for a late label."""

    classes: Ints
    scores: Floats
    probabilities: Floats
    steps: Ints
