"""Sorts decoded messages into those the model can use and those it cannot."""

from typing import NamedTuple

import numpy as np

from stream_svm.errors import Fault, Reason
from stream_svm.messages import Messages
from stream_svm.model import Model
from stream_svm.model.batches import Floats, Ints, Packed

_WAIT_IS_OFF = Fault(
    Reason.NEEDS_LABEL_WAIT,
    "a label without features; to join it to an earlier example, run with --label-wait "
    "(or, if this is a flat record, with --features-field .)",
)
_NO_ID = Fault(Reason.BAD_ID, "a label without features needs an id or a record key to join by")


class Checked(NamedTuple):
    """Columns with one entry for each decoded message."""

    messages: Messages
    packed: Packed
    labels: Ints
    weights: Floats
    """NaN where the message has none."""
    usable: Ints
    faults: dict[int, Fault]
    """All of them, the decoder's too, by position among the records."""


def check(messages: Messages, model: Model, late_labels: bool) -> Checked:
    count = len(messages.rows)
    packed = model.pack(messages.features)
    faults = packed.faults | _lone_label_faults(messages, late_labels)

    raw_labels = messages.labels
    if faults:  # An unusable message must not add a class.
        raw_labels = [None if i in faults else label for i, label in enumerate(raw_labels)]
    labels, label_faults = model.number_labels(raw_labels)
    faults |= label_faults

    unweighted = messages.weights.count(None) == count
    weights = np.full(count, np.nan) if unweighted else np.array(messages.weights, np.float64)
    usable = np.delete(np.arange(count), list(faults)) if faults else np.arange(count)
    by_record = {messages.rows[i]: fault for i, fault in faults.items()}
    return Checked(messages, packed, labels, weights, usable, messages.faults | by_record)


def _lone_label_faults(messages: Messages, late_labels: bool) -> dict[int, Fault]:
    if not late_labels and None in messages.features:
        return {i: _WAIT_IS_OFF for i, features in enumerate(messages.features) if features is None}
    if late_labels and None in messages.ids:
        pairs = zip(messages.ids, messages.features, strict=True)
        return {i: _NO_ID for i, pair in enumerate(pairs) if pair == (None, None)}
    return {}
