"""A row: one example, or one label that came ahead of its example, for as long as it waits.

Rows are numbered in the order of their arrival, and leave in that order.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Flags, Ints, Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.model.batches import SAVED, UNLABELLED
from stream_svm.model.storage.sections import record

GONE, FORGOTTEN, EXAMPLE, EARLY_LABEL, LEARNED_ID = range(5)
"""A LEARNED_ID is an example whose features format 2 let go once it had its label."""
CLASS_SCORE = np.dtype("<f8")
"""An example's payload is `scores` of these, one for each class, and then its packed features."""

ROW = record(
    key=np.uint64(0),  # The two words of its id's hash.
    key_high=np.uint64(0),
    time=0,
    wait=0,  # 0 if format 2 stored it. Then it follows --label-wait and --on-timeout.
    weight=0.0,
    label_time=0,
    label_weight=0.0,  # NaN leaves the example's own.
    offset=0,  # The waiting topic holds this row and all later ones from here on.
    partition=np.int32(0),
    size=np.uint32(0),  # Of its payload.
    scores=np.uint8(0),
    kind=np.uint8(GONE),
    has_label=False,
    label=np.int8(0),  # UNLABELLED if it has been withdrawn.
    assumed=np.int8(0),
    counts_at_end=False,  # It came under --on-timeout, so the losses wait for its final label.
    counted=False,
    untaught=False,  # Format 2 kept it from the model until its wait ended.
    saved=np.zeros(SAVED.itemsize, np.uint8),
)
LAYOUT = repr((ROW.descr, SAVED.descr))
"""Stored rows are bare bytes, so a change of this needs a new format."""


class Rows(NamedTuple):
    rows: Records
    payloads: ByteStrings


def concatenated(parts: Iterable[Records]) -> Records:
    """`np.concatenate` would compare and copy the rows field by field."""
    return np.frombuffer(bytearray().join(part.tobytes() for part in parts), ROW)


def saved_in(rows: Records) -> Records:
    """A view of the rows' SAVED records."""
    saved: Records = rows["saved"].view(SAVED)[:, 0]
    return saved


def is_alive(rows: Records) -> Flags:
    alive: Flags = rows["kind"] >= EXAMPLE
    return alive


def is_pending(rows: Records) -> Flags:
    pending: Flags = (rows["kind"] == EXAMPLE) & ~rows["counted"]
    return pending


def follow_settings(rows: Records, wait: int, assumed: int) -> None:
    """Give the rows that format 2 stored the wait and the assumed label that it did not store."""
    if (unset := rows["wait"] == 0).any():
        rows["wait"][unset], rows["assumed"][unset] = wait, assumed
        rows["counts_at_end"][unset] = assumed != UNLABELLED


def back_to_back(data: bytes, rows: Records) -> ByteStrings:
    """The payloads of these rows, which `data` holds one after another."""
    sizes: Ints = rows["size"].astype(np.int64)
    if sizes.sum() != len(data):
        raise ValueError("its features do not fit its rows")
    return ByteStrings(data, sizes.cumsum() - sizes, sizes)


def feature_starts(rows: Records, payloads: ByteStrings) -> Ints:
    starts: Ints = payloads.starts + rows["scores"].astype(np.int64) * CLASS_SCORE.itemsize
    return starts
