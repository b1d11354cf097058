"""The kernel's working space. Each thread has one, which all its models share."""

import threading
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Floats, Records
from stream_svm.features.tokens import Tokens, new_tokens
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.encoding.terms import new_terms
from stream_svm.model.storage.state import BIN, BINS, LANES


class Work(NamedTuple):
    """Nothing in it outlives one example."""

    tokens: Tokens
    terms: Records
    scores: Floats
    """[output]: what the served model says."""
    latest_scores: Floats
    """[output]: what plain Pegasos's latest weights say."""
    lane_scores: Floats
    """[output, LATEST or MEAN, learner]."""
    votes: Floats
    """[LATEST or MEAN, learner]: the class that each lane predicts."""
    bins: Records
    """Holds the score histogram while its bins merge. Its counts are zero in between."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.work = Work(
            tokens=new_tokens(),
            terms=new_terms(),
            scores=np.zeros(MAX_CLASSES),
            latest_scores=np.zeros(MAX_CLASSES),
            lane_scores=np.zeros((MAX_CLASSES, *LANES)),
            votes=np.zeros(LANES),
            bins=np.zeros(BINS, BIN),
        )


this_thread = _PerThread()
