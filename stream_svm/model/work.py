"""The kernel's working space. Each thread has one, which all its models share."""

import threading
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Floats, Ints, Records
from stream_svm.features.tokens import FULL, MAX_NAME_BYTES, Tokens, new_tokens
from stream_svm.limits import MAX_CLASSES, MAX_PRODUCTS
from stream_svm.model.encoding.terms import TERM, TERMS_PER_TOKEN
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.state import BIN, BINS, LANES, LEARNERS, MOST_CROSSED_FIELDS

GRIDS = 96
GRID_FIELDS = 4096
"""Grids are over an example's first so many fields."""
MOST_FACTORS = 7
_PRODUCTS = 2 * MAX_PRODUCTS + GRIDS

_EXAMPLE = record(
    tenant=0,  # its row, or 0
    tenant_token=0,
    products=0,
    signature=np.uint64(0),  # of the fields that `cuts` were chosen for
)
_PRODUCT = record(
    key=np.uint64(0),
    value=0.0,
    row=np.int32(0),
    kind=np.uint8(0),
    group=np.uint8(0),
    factors=np.uint8(0),
    tokens=np.zeros(MOST_FACTORS, np.uint32),
)
_FIELD = record(name=np.uint64(0), key=np.uint64(0), z=0.0, token=0)
_CUT = record(salt=np.uint64(0), scale=0.0, shift=0.0, place=np.uint64(0))


class Work(NamedTuple):
    """No result depends on what an earlier example left in it."""

    tokens: Tokens
    terms: Records
    scores: Floats
    """[output]: what the served model says."""
    latest_scores: Floats
    """[output]: what plain Pegasos's latest weights say."""
    plain_sums: Floats
    """[output, V or U]: its two sums, times x."""
    lane_scores: Floats
    """[output, LATEST or MEAN, learner]."""
    votes: Floats
    """[LATEST or MEAN, learner]: the class that each lane predicts."""
    bins: Records
    """Holds the score histogram while its bins merge. Its counts are zero in between."""
    rates: Floats
    """[group of terms, learner]: the fixed rates of the step at hand."""
    pushes: Floats
    """[output, learner]: the signed length of that step."""
    pushed: Ints
    """The outputs that it changes."""
    found: Ints
    """[output]: its cell in the row at hand."""
    example: Records
    products: Records
    name: Bytes
    """Of the product at hand."""
    members: Ints
    """[field of a cross]: how many terms it has, and then those."""
    fields: Records
    ranks: Records
    cuts: Records
    """[grid, axis]. These last three are for encoding/grids.py."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.work = Work(
            tokens=new_tokens(),
            terms=np.zeros(FULL * TERMS_PER_TOKEN + _PRODUCTS + 1, TERM),
            scores=np.zeros(MAX_CLASSES),
            latest_scores=np.zeros(MAX_CLASSES),
            plain_sums=np.zeros((MAX_CLASSES, 2)),
            lane_scores=np.zeros((MAX_CLASSES, *LANES)),
            votes=np.zeros(LANES),
            bins=np.zeros(BINS, BIN),
            rates=np.zeros((3, LEARNERS)),
            pushes=np.zeros((MAX_CLASSES, LEARNERS)),
            pushed=np.zeros(MAX_CLASSES, np.int64),
            found=np.zeros(MAX_CLASSES, np.int64),
            example=np.zeros(1, _EXAMPLE),
            products=np.zeros(_PRODUCTS, _PRODUCT),
            name=np.zeros(MOST_FACTORS * (MAX_NAME_BYTES + 1), np.uint8),
            members=np.zeros((MOST_CROSSED_FIELDS, 1 + MAX_PRODUCTS), np.int64),
            fields=np.zeros(GRID_FIELDS, _FIELD),
            ranks=np.zeros((MOST_FACTORS + 1, GRIDS), np.uint32),
            cuts=np.zeros((GRIDS, MOST_FACTORS), _CUT),
        )


this_thread = _PerThread()
