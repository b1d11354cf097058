"""A batch as the kernel takes it. The kernel checks no index, so slips are caught here."""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Floats, Ints
from stream_svm.model.batches import UNLABELLED, Examples, Recall
from stream_svm.model.reports.drift import NO_BLOCK

_NO_RECALL = Recall(np.zeros(0, np.int64), np.zeros((0, 0)))


class Batch(NamedTuple):
    """`Examples` as the kernel takes them. `sources` and `memos` are empty with no late labels."""

    data: Bytes
    starts: Ints
    labels: Ints
    weights: Floats
    sources: Ints
    memos: Floats
    block_errors: Bytes
    """Written at each example that ends one of the drift detector's blocks."""
    ends: Ints
    """Written at each example that is learned: where it ends in `data`."""
    traffic: bool
    relearning: bool
    """They are a journal's: take their steps, and neither predict nor count."""
    paused: bool


def batch_of(examples: Examples, relearning: bool, paused: bool) -> Batch:
    n, recall = len(examples.starts), examples.recall or _NO_RECALL
    return Batch(
        data=np.frombuffer(examples.data or b"\0", np.uint8),
        starts=np.ascontiguousarray(examples.starts, np.int64),
        labels=np.ascontiguousarray(examples.labels, np.int64),
        weights=np.ascontiguousarray(examples.weights, np.float64),
        sources=np.ascontiguousarray(recall.sources, np.int64),
        memos=recall.memos,
        block_errors=np.full(n, NO_BLOCK, np.uint8),
        ends=np.zeros(n, np.int64),
        traffic=examples.traffic,
        relearning=relearning,
        paused=paused and not relearning,
    )


def check_batch(batch: Batch, classes: int, memo_width: int) -> None:
    n = len(batch.starts)
    if not n == len(batch.labels) == len(batch.weights) or len(batch.sources) not in (0, n):
        raise ValueError("the columns of a batch must be equally long")
    if n and not UNLABELLED <= batch.labels.min() <= batch.labels.max() < classes:
        raise ValueError("labels must be class numbers from number_labels")
    if len(batch.sources) and (len(batch.memos) < n or batch.memos.shape[1] < memo_width):
        raise ValueError("memos need a row for each example, memo_width wide")
