"""Memos: what a late label needs to know of the prediction that was made for its example.

A memo holds the predicted class, its lead, each lane's vote (seven to a float, seven bits each),
and each output's score.
"""

from stream_svm.compiled.arrays import Floats
from stream_svm.compiled.jit import compiled
from stream_svm.model.storage.state import LEARNERS

_VOTES = 2
_PER_FLOAT = 7
SCORES = _VOTES + -(-2 * LEARNERS // _PER_FLOAT)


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
    return int(memo[0]), memo[1]
