"""All that a model remembers, as named arrays that the kernel changes in place.

A feature is a row of `entries`, `moments`, `squared_gradients`, and either `sums` (plain Pegasos) or
`weights` (the self-tuning learner). Row 0 is the bias. A binary model has one output, and a
multiclass model one for each class.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Bytes, Flags, Floats, Records
from stream_svm.limits import MAX_CLASSES

BIAS_ROW = 0
LEARNERS = 8
LANES = (2, LEARNERS)
LATEST, MEAN = range(2)
"""Each learner is two lanes: its latest weights, and their mean over time."""
V, U = range(2)
"""The two sums that both are computed from."""
NAME_CHUNK = 8
DRIFT_BLOCKS = 1024
SHORTCUTS = 2048

CORE = np.dtype(
    [
        ("step", "i8"),  # examples learned, by all shards
        ("clock", "f8"),  # those of them that had any weight: the t of the schedules
        ("rows", "i8"),
        ("name_chunks", "i8"),
        ("mean_square", "f8"),  # recent mean of ‖x‖²
        ("weight_sum", "f8"),  # discounted sums of the examples' weights and of their squares
        ("weight_squares", "f8"),
        ("mistakes", "f8", LANES),  # recent ones, beyond the best lane's
        ("mixture", "f8", LANES),
        ("curve", "f8", 4),  # from score to probability
        ("curve_squared_gradients", "f8", 4),
    ],
    align=True,
)
TOTALS = np.dtype(
    [
        ("examples", "i8"),
        ("hinge_loss", "f8"),
        ("zero_one_loss", "i8"),
        ("inside_margin", "i8"),
        ("beyond_margin", "i8"),
        ("majority_errors", "i8"),
        ("true_positives", "i8"),
        ("false_positives", "i8"),
        ("true_negatives", "i8"),
        ("false_negatives", "i8"),
        ("drift_events", "i8"),
        ("recent_hinge_loss", "f8"),
        ("recent_zero_one_loss", "f8"),
        ("recent_majority_error", "f8"),
        ("block_errors", "i8"),  # in the unfinished block of the drift detector
        ("blocks", "i8"),  # in State.blocks
    ],
    align=True,
)
ENTRY = np.dtype(
    [
        ("key", "u8"),
        ("chunk", "u4"),  # where its name starts in State.names
        ("length", "u2"),
        ("field_length", "u1"),
        ("kind", "u1"),
    ],
    align=True,
)
MOMENTS = np.dtype(
    [(field, "f8") for field in ("count", "born", "mean", "variance", "lowest", "highest")],
    align=True,
)
SHORTCUT = np.dtype([("key", "u8"), ("rows", "i4", 14)], align=True)
"""One cache line. A number's z-score and its eleven knots need twelve of the rows."""
SETTINGS = np.dtype(
    [
        ("lam", "f8"),  # 0 for the self-tuning learner
        ("multiclass", "?"),
        ("balanced", "?"),
        ("declared", "i8"),  # classes that take part before any example has taught them
        ("named_rows", "i8"),
        ("shared_rows", "i8"),
        ("class_weights", "f8", MAX_CLASSES),
    ],
    align=True,
)


class State(NamedTuple):
    """`core`, `totals` and `settings` are one record each."""

    core: Records
    totals: Records
    class_counts: Floats
    blocks: Bytes
    """Errors in each block of examples that the drift detector's window was built from."""
    entries: Records
    names: Bytes
    moments: Records
    sums: Floats
    """[row, output, V or U]: see pegasos.py."""
    weights: NDArray[np.float32]
    """[row, output, V or U, learner]: see lanes.py."""
    squared_gradients: NDArray[np.float32]
    """[row]: AdaGrad's sum of squared gradients."""

    # What follows is not stored. It comes from the options or from the arrays above.
    settings: Records
    slots: NDArray[np.int32]
    """An open-addressing table from key to row. 0 is an empty slot."""
    shortcuts: Records
    """[a number's row, modulo SHORTCUTS]: its key, and the rows of its z-score and knots, or 0."""
    hits: NDArray[np.float32]
    """[row]: steps taken since this shard last published its changes."""
    pace: Floats
    """[learner]: the sum over those steps of how far each could move the margin, up to 1."""
    added: Flags
    spelled: Flags
    measured: Flags
    stepped: Flags


SMALL = ("core", "totals", "class_counts", "blocks")
"""The arrays that every delta holds whole."""
TRACKED = {
    "added": ("entries",),
    "spelled": ("names",),
    "measured": ("moments",),
    "stepped": ("sums", "weights", "squared_gradients"),
}
"""The other stored arrays, under the marks that tell which of their rows have changed."""
