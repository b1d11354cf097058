"""Memos: what a late label needs to know of the prediction that was made for its example.

A memo holds the predicted class, its lead, each lane's vote (seven to a float, seven bits each),
and each output's score. The published flag and probability fill the bits above the last votes.
Those bits are zero in a format 1 memo.
"""

import numpy as np

from stream_svm.compiled.arrays import Floats
from stream_svm.compiled.jit import compiled
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.storage.state import LEARNERS

_VOTES = 2
_PER_FLOAT = 7
SCORES = _VOTES + -(-2 * LEARNERS // _PER_FLOAT)
_VOTE_BITS = 7 * (2 * LEARNERS % _PER_FLOAT)
_DROPPED_BITS = 26
"""This leaves 36 bits of a float below 1, so that all fits in the 53 that a memo's float holds."""
_LEAST_DOUBT = float(np.finfo(float).eps)


@compiled
def write_memo(memo: Floats, predicted: int, lead: float, votes: Floats, scores: Floats) -> None:
    for i in range(len(memo)):
        memo[i] = scores[i - SCORES] if 0 <= i - SCORES < len(scores) else 0.0
    memo[0], memo[1] = predicted, lead
    for lane in range(2 * LEARNERS):
        vote = int(votes[lane // LEARNERS, lane % LEARNERS]) + 1
        memo[_VOTES + lane // _PER_FLOAT] += vote << 7 * (lane % _PER_FLOAT)


@compiled
def read_memo(memo: Floats, votes: Floats, scores: Floats) -> tuple[int, float]:
    """Fill `votes` and `scores`, and return the predicted class and its lead."""
    for i in range(len(scores)):
        scores[i] = memo[SCORES + i] if SCORES + i < len(memo) else 0.0
    for lane in range(2 * LEARNERS):
        vote = int(memo[_VOTES + lane // _PER_FLOAT]) >> 7 * (lane % _PER_FLOAT) & 127
        votes[lane // LEARNERS, lane % LEARNERS] = vote - 1
    if memo[0] >= max(len(scores), 2):  # A rollback has dropped that class.
        return NO_CLASS, 0.0
    return int(memo[0]), memo[1]


@compiled
def published_bits(flag: int, probability: float) -> int:
    """The flag, the likelier class, and the other class's probability to eight digits."""
    doubt = np.float64(max(min(probability, 1 - probability), _LEAST_DOUBT))
    return flag | int(probability > 0.5) << 2 | doubt.view(np.int64).item() >> _DROPPED_BITS << 3


@compiled
def write_published(memo: Floats, bits: int) -> None:
    """Call it after `write_memo`."""
    memo[SCORES - 1] += bits << _VOTE_BITS


@compiled
def read_published(memo: Floats) -> int:
    """The bits from `write_published`, or 0 if the memo has none."""
    return int(memo[SCORES - 1]) >> _VOTE_BITS


@compiled
def flag_in(bits: int) -> int:
    return bits & 3


@compiled
def probability_in(bits: int, label: int) -> float:
    """The probability that was given to this label, which is never 0."""
    doubt = np.int64(bits >> 3 << _DROPPED_BITS).view(np.float64).item()
    return 1 - doubt if bits >> 2 & 1 == label else doubt
