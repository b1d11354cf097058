"""Sorts decoded messages into those the model can use and those it cannot."""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints
from stream_svm.errors import Fault, Reason
from stream_svm.features.packing import Packed
from stream_svm.model import Model
from stream_svm.pipeline.intake import Intake

_WAIT_IS_OFF = Fault(
    Reason.NEEDS_LABEL_WAIT,
    "a label without features; to join it to an earlier example, run with --label-wait "
    "(or, if this is a flat record, with --features-field .)",
)
_NO_ID = Fault(Reason.BAD_ID, "a label without features needs an id or a record key to join by")


class Checked(NamedTuple):
    """Columns with one entry for each decoded message."""

    intake: Intake
    packed: Packed
    labels: Ints
    weights: Floats
    """NaN where the message has none."""
    usable: Ints
    faults: dict[int, Fault]
    """All of them, the decoder's too, by position among the records."""


def check(intake: Intake, model: Model, late_labels: bool) -> Checked:
    count = len(intake.rows)
    packed = model.pack_encoded(intake.features, count)
    faults = packed.faults | _lone_label_faults(intake, packed, late_labels)

    raw_labels = intake.labels
    if faults:  # An unusable message must not add a class.
        raw_labels = [None if i in faults else label for i, label in enumerate(raw_labels)]
    labels, label_faults = model.number_labels(raw_labels)
    faults |= label_faults

    unweighted = intake.weights.count(None) == count
    weights = np.full(count, np.nan) if unweighted else np.array(intake.weights, np.float64)
    usable = np.delete(np.arange(count), list(faults)) if faults else np.arange(count)
    by_record = {int(intake.rows[i]): fault for i, fault in faults.items()}
    return Checked(intake, packed, labels, weights, usable, intake.faults | by_record)


def _lone_label_faults(intake: Intake, packed: Packed, late_labels: bool) -> dict[int, Fault]:
    if late_labels and all(intake.ids):
        return {}
    lone = (~packed.has_features).nonzero()[0].tolist()
    if late_labels:
        return {i: _NO_ID for i in lone if intake.ids[i] is None}
    return dict.fromkeys(lone, _WAIT_IS_OFF)
