"""Which predictions are flagged: those above `--threshold`, or the top `--flag-rate` of traffic.

For a rate, the model keeps the highest scores of a sliding window, in order. The window is as long
as it takes to earn FLAGS_PER_WINDOW flags, so the quantile has about that rank among them at any
rate and on any scale. Each example earns `rate` of a flag as credit, and each flag spends one.
Credit moves the rank down the list and debt moves it up, which corrects any drift, decides ties,
and stops a flood when the scores leap.
"""

import math
from typing import Any

from stream_svm.compiled.jit import compiled
from stream_svm.model.batches import FLAGGED, NO_FLAG, NOT_FLAGGED
from stream_svm.model.storage.sections import with_defaults
from stream_svm.model.storage.state import TOP_SCORES, State

FLAGS_PER_WINDOW = 128
_RANKS_PER_CREDIT = 2
_LOWEST_RANK = TOP_SCORES * 3 // 4
"""Below it are scores that only fill the places of expired ones."""
_EXPIRIES_PER_WINDOW = 16


def restart_quantile(state: State) -> None:
    """Forget the traffic so far, whose scores were another model's or kept for another rate."""
    state.quantile.fill(0)
    with_defaults(state.quantile)["rate"] = state.settings["flag_rate"]


@compiled
def decide(state: State, score: float, probability: float, traffic: bool) -> int:
    """The flag to publish. Only `traffic` changes anything."""
    settings = state.settings[0]
    if not settings.flagging:
        return NO_FLAG
    if settings.flag_rate:
        quantile = state.quantile[0]
        flagged = score > quantile.score or (score == quantile.score and quantile.credit >= 0)
        if traffic and state.core[0].clock:  # An untaught model's scores rank nothing.
            _follow(state, quantile, score, flagged)
    else:
        flagged = probability >= settings.threshold
    state.totals[0].flagged += flagged and traffic
    return FLAGGED if flagged else NOT_FLAGGED


@compiled
def count_outcome(totals: Any, flag: int, label: int) -> None:
    if flag != NO_FLAG:
        totals.flag_outcomes[int(flag == FLAGGED), label] += 1


@compiled
def _follow(state: State, quantile: Any, score: float, flagged: bool) -> None:
    quantile.seen += 1
    quantile.credit = min(quantile.credit + quantile.rate - flagged, FLAGS_PER_WINDOW)
    window = FLAGS_PER_WINDOW / quantile.rate
    if quantile.seen - quantile.start >= window * (1 + 1 / _EXPIRIES_PER_WINDOW):
        _expire(state, quantile, quantile.seen - int(window))
    _insert(state, quantile, score)

    earned = quantile.rate * (quantile.seen - quantile.start)
    extra = min(_RANKS_PER_CREDIT * quantile.credit, earned)  # Catch up at twice the rate at most.
    rank = min(int(earned + extra), _LOWEST_RANK, quantile.size)
    quantile.score = state.top_scores[rank - 1].score if rank > 0 else math.inf


@compiled
def _expire(state: State, quantile: Any, start: int) -> None:
    kept = 0
    for place in range(quantile.size):
        entry = state.top_scores[place]
        if entry.number > start:
            _put(state, kept, entry.score, entry.number)
            kept += 1
    if quantile.size == TOP_SCORES and kept < _LOWEST_RANK:
        # The scores have fallen, and too few of the new ones were kept to find their quantile.
        kept, start = 0, quantile.seen - 1
    quantile.size, quantile.start = kept, start


@compiled
def _insert(state: State, quantile: Any, score: float) -> None:
    top = state.top_scores
    if quantile.size < TOP_SCORES:
        quantile.size += 1
    elif score <= top[TOP_SCORES - 1].score:
        return
    place = quantile.size - 1
    while place and top[place - 1].score < score:
        _put(state, place, top[place - 1].score, top[place - 1].number)
        place -= 1
    _put(state, place, score, quantile.seen)


@compiled
def _put(state: State, place: int, score: float, number: int) -> None:
    state.top_scores[place].score, state.top_scores[place].number = score, number
    state.ranked[place] = True
