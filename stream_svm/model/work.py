"""The kernel's working space. Each thread has one, which all its models share."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.limits import MAX_CLASSES
from stream_svm.model.batches import Floats, Ints
from stream_svm.model.features.terms import KINDS, new_terms
from stream_svm.model.features.tokens import Records, Tokens, new_tokens
from stream_svm.model.state import LANES, LEARNERS


class Work(NamedTuple):
    """Nothing in it outlives one example."""

    tokens: Tokens
    terms: Records
    scores: Floats
    """[output]: what the served model says."""
    lane_scores: Floats
    """[output, lane]."""
    votes: Ints
    """[lane]: the class that each lane predicts."""
    pushes: Floats
    """[output, learner]: signed step sizes."""
    reach: Floats
    """[learner]: how far a step of size one moves the score."""
    squares: Floats
    """[2, kind]: sums of x², plain and weighted by AdaGrad's rates."""
    moves: NDArray[np.float32]
    """[2, kind, lane]: the change in a weight for x = 1, plain and per unit of AdaGrad's rate."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.work = Work(
            tokens=new_tokens(),
            terms=new_terms(),
            scores=np.zeros(MAX_CLASSES),
            lane_scores=np.zeros((MAX_CLASSES, LANES)),
            votes=np.zeros(LANES, np.int64),
            pushes=np.zeros((MAX_CLASSES, LEARNERS)),
            reach=np.zeros(LEARNERS),
            squares=np.zeros((2, KINDS)),
            moves=np.zeros((2, KINDS, LANES), np.float32),
        )


this_thread = _PerThread()
