"""All that a model remembers, as named arrays that the kernel changes in place.

A feature is a row of `entries`, `moments` and `squared_gradients`. Row 0 is the bias. Its weights
are cells (see cells.py) of either `sums` (plain Pegasos) or `weights` (the self-tuning learner).
A binary model has one output, and a multiclass model one for each class.

To remember more, add a field or an array here. A model stored without it opens with its default.
"""

from typing import Annotated, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Bytes, Flags, Floats, Ints, Records
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.storage.layout import WHOLE, ArraySpec
from stream_svm.model.storage.sections import record

BIAS_ROW = 0
LEARNERS = 8
LANES = (2, LEARNERS)
LATEST, MEAN = range(2)
"""Each learner is two lanes: its latest weights, and their mean over time."""
V, U = range(2)
"""The two sums that both are computed from."""
NAME_CHUNK = 8
FIRST_FREE_CELL = 1 + MAX_CLASSES
TABLED_ROWS = 1 << 16
MOST_CROSSES = 64
MOST_CROSSED_FIELDS = 4
DRIFT_BLOCKS = 1024
SHORTCUTS = 8192
BINS = 8192
TOP_SCORES = 384
CURVE_VARIANCE = 2.0

CORE = record(
    step=0,  # examples learned, by all shards
    clock=0.0,  # those of them that had any weight: the t of the schedules
    rows=1,
    first_shared=0,  # the first of the rows that features share, or 0 until the model is full
    shared_rows=0,
    name_chunks=0,
    mean_square=0.0,  # recent mean of ‖x‖²
    weight_sum=0.0,  # discounted sums of the examples' weights and of their squares
    weight_squares=0.0,
    mistakes=np.zeros(LANES),  # recent ones, beyond the best lane's
    mixture=np.full(LANES, 1 / (2 * LEARNERS)),
    curve=(0.0, 1.0, 1.5, 1.0),  # the calibration's intercept, and its three slopes
    curve_squared_gradients=np.zeros(4),  # of format 1, until it is turned into the next
    curve_covariance=CURVE_VARIANCE * np.eye(4),
)
TOTALS = record(
    examples=0,
    hinge_loss=0.0,
    zero_one_loss=0,
    inside_margin=0,
    beyond_margin=0,
    majority_errors=0,
    true_positives=0,
    false_positives=0,
    true_negatives=0,
    false_negatives=0,
    drift_events=0,
    recent_hinge_loss=0.0,
    recent_zero_one_loss=0.0,
    recent_majority_error=0.0,
    block_errors=0,  # in the unfinished block of the drift detector
    blocks=0,  # in State.blocks
    flagged=0,
    flag_outcomes=np.zeros((2, 2), np.int64),  # [flagged, label]
    bins=0,  # in use, of State.bins
    dropped_bits=0,  # the last bits of a score, which make no difference to its bin
    recent_weight=1.0,  # what the next example counts for in the recent window
    class_weights=np.zeros((2, 2)),  # [window, label]: the sums of the bins
    log_loss=np.zeros(2),  # [window]
)
BIN = record(key=0, counts=np.zeros((2, 2)))  # [window, label]
QUANTILE = record(
    rate=0.0,
    score=np.inf,  # the one to beat for a flag
    credit=0.0,  # flags earned and not spent
    seen=0,  # examples of the traffic
    start=0,  # how many of them came before the window
    size=0,  # of State.top_scores
)
TOP_SCORE = record(score=0.0, number=0)
ENTRY = record(
    key=np.uint64(0),
    chunk=np.uint32(0),  # where its name starts in State.names
    length=np.uint16(0),
    field_length=np.uint8(0),
    kind=np.uint8(0),
)
MOMENTS = record(count=0.0, born=0.0, mean=0.0, variance=0.0, lowest=0.0, highest=0.0)
LINK = record(next=np.int32(0), output=np.uint8(0))
TENANT = record(rows=0, examples=0, zero_one_loss=0, hinge_loss=0.0)
SHORTCUT = record(key=np.uint64(0), rows=np.zeros(14, np.int32))
"""One cache line. A number's z-score and its eleven knots need twelve of the rows."""
SETTINGS = record(
    lam=0.0,  # 0 for the self-tuning learner
    raw_terms=False,
    multiclass=False,
    balanced=False,
    declared=0,  # classes that take part before any example has taught them
    outputs=0,
    named_rows=0,
    shared_rows=0,
    row_bytes=0,
    most_bytes=0,
    naming_bytes=0,  # past this size, new features share rows
    combines=False,  # whether there are products of any kind
    interactions=False,
    per=False,
    per_key=np.uint64(0),
    per_length=0,
    crosses=0,
    cross_widths=np.zeros(MOST_CROSSES, np.int64),
    cross_keys=np.zeros((MOST_CROSSES, MOST_CROSSED_FIELDS), np.uint64),
    cross_lengths=np.zeros((MOST_CROSSES, MOST_CROSSED_FIELDS), np.int64),
    flagging=False,
    threshold=0.0,
    flag_rate=0.0,
    class_weights=np.zeros(MAX_CLASSES),
)
Singles = NDArray[np.float32]


class State(NamedTuple):
    """An array that a model has no use for has an empty axis.

    Of "sums" and "weights", the learner's own is 2 long. Only a multiclass model has "outputs"
    and "chained", and only `--per` has "owned". The last two are 1 long.
    """

    core: Annotated[Records, ArraySpec(CORE, (1,), WHOLE)]
    totals: Annotated[Records, ArraySpec(TOTALS, (1,), WHOLE)]
    class_counts: Annotated[Floats, ArraySpec("f8", ("classes",), WHOLE)]
    blocks: Annotated[Bytes, ArraySpec("u1", (DRIFT_BLOCKS,), WHOLE)]
    """Errors in each block of examples that the drift detector's window was built from."""
    bins: Annotated[Records, ArraySpec(BIN, (BINS,), "counted")]
    """Labelled scores by class: see reports/histogram.py."""
    quantile: Annotated[Records, ArraySpec(QUANTILE, (1,), WHOLE)]
    top_scores: Annotated[Records, ArraySpec(TOP_SCORE, (TOP_SCORES,), "ranked")]
    """The highest of recent traffic, for `--flag-rate`: see flags.py."""
    entries: Annotated[Records, ArraySpec(ENTRY, ("rows",), "added")]
    names: Annotated[Bytes, ArraySpec("u1", ("chunks", NAME_CHUNK), "spelled")]
    moments: Annotated[Records, ArraySpec(MOMENTS, ("rows",), "measured")]
    squared_gradients: Annotated[Singles, ArraySpec("f4", ("rows",), "stepped")]
    """AdaGrad's sum."""
    owners: Annotated[NDArray[np.uint32], ArraySpec("u4", ("rows", "owned"), "added")]
    """The row of the tenant that a row belongs to, or 0."""
    tenants: Annotated[Records, ArraySpec(TENANT, ("rows", "owned"), "tallied")]
    """At a tenant's row: how many rows it has, and its examples and their losses."""

    # The cells of the stepped rows are stored as weights.py says.
    sums: Annotated[Floats, ArraySpec("f8", ("cells", "sums"))]
    """[cell, V or U]: see pegasos.py."""
    weights: Annotated[Singles, ArraySpec("f4", ("cells", "weights", LEARNERS))]
    """[cell, V or U, learner]: see lanes.py."""
    cell_table: Annotated[NDArray[np.uint32], ArraySpec("u4", ("tabled", "outputs"))]
    chains: Annotated[NDArray[np.int32], ArraySpec("i4", ("rows", "chained"))]
    """The first cell of a row that is not in the table."""
    links: Annotated[Records, ArraySpec(LINK, ("cells", "chained"))]
    cells: Annotated[Ints, ArraySpec("i8", (1,))]
    """One number: the cells that a multiclass model has in use."""

    # What follows is not stored. It comes from the options or from the arrays above.
    settings: Annotated[Records, ArraySpec(SETTINGS, (1,))]
    slots: Annotated[NDArray[np.int32], ArraySpec("i4", (2,))]
    """An open-addressing table from key to row, made anew as the rows grow. 0 is an empty slot."""
    shortcuts: Annotated[Records, ArraySpec(SHORTCUT, (SHORTCUTS,))]
    """[a number's row, modulo SHORTCUTS]: its key, and the rows of its z-score and knots, or 0."""
    hits: Annotated[Singles, ArraySpec("f4", ("rows",))]
    """Steps taken since this shard last published its changes."""
    pace: Annotated[Floats, ArraySpec("f8", (LEARNERS,))]
    """The sum over those steps of how far each could move the margin, up to 1."""
    added: Annotated[Flags, ArraySpec("?", ("rows",))]
    spelled: Annotated[Flags, ArraySpec("?", ("chunks",))]
    measured: Annotated[Flags, ArraySpec("?", ("rows",))]
    stepped: Annotated[Flags, ArraySpec("?", ("rows",))]
    tallied: Annotated[Flags, ArraySpec("?", ("rows", "owned"))]
    counted: Annotated[Flags, ArraySpec("?", (BINS,))]
    ranked: Annotated[Flags, ArraySpec("?", (TOP_SCORES,))]


SPECS: dict[str, ArraySpec] = {
    name: hint.__metadata__[0] for name, hint in get_type_hints(State, include_extras=True).items()
}
