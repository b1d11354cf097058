"""The message that one shard sends to the others.

Rows travel by key and name, classes by name, and shared rows by their place in the shared set.
"""

from typing import Annotated, NamedTuple, get_type_hints

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Bytes, Floats, Ints, Records
from stream_svm.model.storage import format1
from stream_svm.model.storage.forms import StoredUpdate
from stream_svm.model.storage.sections import from_sections, to_sections
from stream_svm.model.storage.state import CORE, ENTRY, MOMENTS, TENANT, Singles
from stream_svm.model.storage.versions import FORMAT, decode, reading
from stream_svm.model.storage.weights import Layout

ADDED = ("step", "clock")
BLENDED = ("mean_square", "mistakes", "mixture", "curve", "curve_covariance")
"""The fields of `core` that travel as differences and add up, and those that travel as values."""
TENANT_COUNTS = ("examples", "zero_one_loss", "hinge_loss")


class Update(NamedTuple):
    """One shard's learning since its last message. A section that was not sent is empty.

    Its rows are the bias, then those in `entries`, then those in `shared`. Counts and
    `squared_gradients` are differences.
    """

    class_counts: Annotated[Floats, np.dtype("f8")]
    core: Annotated[Records, CORE]
    entries: Annotated[Records, ENTRY]
    names: Annotated[Bytes, np.dtype("u1")]
    shared: Annotated[Ints, np.dtype("i8")]
    hits: Annotated[Singles, np.dtype("f4")]
    squared_gradients: Annotated[Singles, np.dtype("f4")]
    pace: Annotated[Floats, np.dtype("f8")]
    values: Annotated[Records, None]
    """[cell, learner]: the sender's v, in its learner's type."""
    steps: Annotated[Records, None]
    """What its own learning added to those."""
    widths: Annotated[Bytes, np.dtype("u1")]
    outputs: Annotated[Bytes, np.dtype("u1")]
    """Whose those cells are, in a multiclass model: see storage/weights.py."""
    owners: Annotated[Ints, np.dtype("i8")]
    """Under `--per`, for each of `entries`: its tenant's position among the rows, or 0."""
    tenants: Annotated[Records, TENANT]
    """For each of those entries that is a tenant."""
    measured: Annotated[Ints, np.dtype("i8")]
    """Positions among the rows, of those that `moments` is for."""
    moments: Annotated[Records, MOMENTS]


_HINTS = get_type_hints(Update, include_extras=True)
_TYPES = {name: hint.__metadata__[0] for name, hint in _HINTS.items()}
_EMPTY = {name: np.frombuffer(b"", dtype) for name, dtype in _TYPES.items()}


def encode_update(classes: list[str], update: Update) -> bytes:
    return msgspec.msgpack.encode(StoredUpdate(FORMAT, classes, to_sections(update._asdict())))


def decode_update(data: bytes, learners: int) -> tuple[list[str], Update]:
    with reading("another shard's message"):
        stored = decode(data, StoredUpdate, lambda old: format1.update(old, learners))
        update = Update(**_EMPTY | from_sections(stored.sections, _TYPES))
        return stored.classes, _by_cell(update) if update.values.ndim == 3 else update


def _by_cell(update: Update) -> Update:
    """Earlier messages held [row, output, learner]."""
    layout = Layout.of_table(np.abs(update.values) + np.abs(update.steps))
    cells = {"values": update.values[layout], "steps": update.steps[layout]}
    return update._replace(**cells, **layout.arrays(len(update.hits)))
