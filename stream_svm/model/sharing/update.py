"""The message that one shard sends to the others.

Rows travel by key and name, classes by name, and shared rows by their place in the shared set.
"""

from typing import Annotated, NamedTuple, get_type_hints

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Bytes, Floats, Ints, Records
from stream_svm.model.encoding.scaling import MOMENTS
from stream_svm.model.encoding.tenants import TENANT_TOTALS
from stream_svm.model.encoding.vocabulary import ENTRY
from stream_svm.model.learner.loop import PROGRESS
from stream_svm.model.monitor.calibration import CALIBRATION
from stream_svm.model.storage.formats import read_update
from stream_svm.model.storage.forms import FORMAT, StoredUpdate, reading
from stream_svm.model.storage.sections import from_sections, to_sections
from stream_svm.model.svm.ensemble import ENSEMBLE

TENANT_COUNTS = ("examples", "zero_one_loss", "hinge_loss")


class Update(NamedTuple):
    """One shard's learning since its last message. A section that was not sent is empty.

    Its rows are the bias, then those in `entries`, then those in `shared`. `progress`, the counts
    and `squared_gradients` are differences.
    """

    progress: Annotated[Records, PROGRESS]
    class_counts: Annotated[Floats, np.dtype("f8")]
    ensemble: Annotated[Records, ENSEMBLE]
    calibration: Annotated[Records, CALIBRATION]
    entries: Annotated[Records, ENTRY]
    names: Annotated[Bytes, np.dtype("u1")]
    shared: Annotated[Ints, np.dtype("i8")]
    step_counts: Annotated[Records, np.dtype("f4")]
    step_sizes: Annotated[Floats, np.dtype("f8")]
    """[learner]: how far a step could move the margin, up to 1, on average."""
    squared_gradients: Annotated[Records, np.dtype("f4")]
    values: Annotated[Records, None]
    """[cell, learner]: the sender's v, in its learner's type."""
    changes: Annotated[Records, None]
    """What its own learning added to those."""
    places: Annotated[Records, np.dtype("u4")]
    outputs: Annotated[Bytes, np.dtype("u1")]
    """In a multiclass model, each of those cells' position among the rows, and its output."""
    owners: Annotated[Ints, np.dtype("i8")]
    """Under `--per`, for each of `entries`: its tenant's position among the rows, or 0."""
    tenants: Annotated[Records, TENANT_TOTALS]
    """For each of those entries that is a tenant."""
    measured: Annotated[Ints, np.dtype("i8")]
    """Positions among the rows, of those that `moments` is for."""
    moments: Annotated[Records, MOMENTS]


_HINTS = get_type_hints(Update, include_extras=True)
_TYPES = {name: hint.__metadata__[0] for name, hint in _HINTS.items()}
NOTHING = Update(**{name: np.frombuffer(b"", dtype) for name, dtype in _TYPES.items()})


def encode_update(classes: list[str], update: Update) -> bytes:
    return msgspec.msgpack.encode(StoredUpdate(FORMAT, classes, to_sections(update._asdict())))


def decode_update(data: bytes, learners: int) -> tuple[list[str], Update]:
    with reading("another shard's message"):
        stored = read_update(data, learners)
        return stored.classes, NOTHING._replace(**from_sections(stored.sections, _TYPES))
