"""From a score to a probability, learned online from test-then-train scores.

This is Platt scaling with two kinks: the log-odds are piecewise linear in the score, with one
slope inside the margin and one on each side of it, where the hinge loss stops shaping scores.
The slopes stay positive, so a higher score never means a lower probability.

An extended Kalman filter tracks the four numbers: Newton steps on the log loss, long at first and
short once it is sure. It grows less sure with each surprise, and so follows drift. Where positives
are rare so are surprises, and the curve remembers as many positives as it would anywhere else.

When a label changes, the old one's surprise is subtracted. An assumed label is no evidence until
its real one has had time to come. So assumed labels wait in bins by their score, and leave those
for the curve at the pace at which real labels come. The curve then estimates the final label,
however many are outstanding.

Weights are taken relative to their class's mean, and the log-odds are shifted to make up for that.
So a positive among sampled negatives counts as a whole observation, and the rate is the true one.

A multiclass model calibrates the winner's lead over the runner-up, against whether it was right.
"""

import math
from typing import Any

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.model.batches import ASSUMED, NO_CLASS, UNLABELLED, Batch
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table

_Four = tuple[float, float, float, float]
_SIZE = 4
_DRIFT = 1.5e-4
"""The variance that each number gains for a unit of squared surprise."""
_FLATTEST = 0.01
FLAT_BEYOND = 10.0
"""Further than this beyond the margin, the curve is flat."""
_FIRST_VARIANCE = 2.0
_FIRST_DOUBT = 0.005
"""The chance that an assumed label is wrong, before there is any evidence."""
_WEIGHT_MEMORY = 0.9999
_HEAVIEST = 2.0
"""No one example counts as more observations than this."""

CALIBRATION = record(
    curve=(0.0, 1.0, 1.5, 1.0),  # the intercept, and the three slopes
    covariance=_FIRST_VARIANCE * np.eye(_SIZE),
    weight_sum=0.0,  # discounted sums of the examples' weights and of their squares
    weight_squares=0.0,
    labels=np.zeros(2),  # discounted counts of negatives and of positives
    mean_weights=np.ones(2),
)
_BINS, _BINS_PER_UNIT = 96, 8.0
_RELEASE_EVERY = 32
_DELAY_MEMORY = 1000.0
OUTSTANDING = record(
    weights=np.zeros(_BINS),  # of the assumed labels that the curve has yet to learn
    scores=np.zeros(_BINS),  # their sum, by weight
    events=np.zeros(_BINS),  # the weight of those that are the event whose probability it gives
    examples=0,
    now=0,  # the time of the latest example
    released=0,  # the value of `now` at the last `_release`
    delays=0.0,  # how many labels have differed from the assumed one, up to _DELAY_MEMORY
    mean_delay=0.0,
)


def expect(calibration: Records, outcome: int) -> None:
    """Start an untaught curve where a score of ±1 makes this outcome all but certain."""
    odds = math.log((1 - _FIRST_DOUBT) / _FIRST_DOUBT) - calibration["curve"][0, 2]
    calibration["curve"][0, 0] = odds if outcome else -odds


@entry_point
def calibrate(
    calibration: Records, outstanding: Table, batch: Batch, dates: Ints, multiclass: bool
) -> None:
    """Give each new prediction its probability, and fit the curve to each change of a label.

    Only late labels have `dates`.
    """
    state = calibration[0]
    for i, source in enumerate(batch.sources):
        saved, undoing = batch.saved[source], batch.undone[i] != UNLABELLED
        unknown = source == i or math.isnan(saved.probability)
        if not (unknown or undoing or batch.learned[i]):
            continue
        # An untaught model scores 0, which says nothing of what later scores mean.
        score = saved.lead if saved.lead or multiclass else batch.saved[i].lead
        if unknown:
            saved.probability = _sigmoid(_dot(state.curve, _pieces(score)))
        if not (batch.learned[i] or undoing) or saved.predicted == NO_CLASS:
            continue
        label, undone = batch.labels[i], batch.undone[i]
        event = saved.predicted if multiclass else 1
        old = batch.undone_weights[i] / state.mean_weights[0 if multiclass else max(undone, 0)]
        side = 0 if multiclass else label
        new = _relative_weight(state, side, batch.weights[i]) if batch.learned[i] else 0.0
        unit = _unit_weight(state, max(new, old))
        if source == i and batch.actions[i] & ASSUMED:
            _hold(state, outstanding.edit(0), score, new / unit, label == event, dates[i])
            continue
        holding = len(dates) > 0 and outstanding.rows[0].examples > 0
        if holding and undone == batch.usual and not batch.learned[i]:
            old -= unit * _drop(outstanding.edit(0), score, old / unit, dates[i])
        # A label that came before its example, or with it, replaced nothing. Its delay is 0.
        replaces = (undoing and undone == batch.usual) or (holding and source == i)
        if replaces and batch.usual != label != UNLABELLED:
            _note_delay(outstanding.edit(0), dates[i])
        chance = _chance_in_sample(state, score)
        surprise = new * ((label == event) - chance) - old * ((undone == event) - chance)
        _fit(state, score, surprise / unit, max(new - old, 0.0) / unit * chance * (1 - chance))


@compiled
def _hold(state: Any, held: Any, score: float, weight: float, event: bool, time: int) -> None:
    at = _bin_of(score)
    held.weights[at] += weight
    held.scores[at] += weight * score
    held.events[at] += weight * event
    held.now, held.examples = time, held.examples + 1
    if held.examples % _RELEASE_EVERY == 0 and held.delays:
        elapsed, held.released = max(time - held.released, 0), time
        _release(state, held, -math.expm1(-elapsed / held.mean_delay) if held.mean_delay else 1.0)


@compiled
def _bin_of(score: float) -> int:
    return int(min(max(score * _BINS_PER_UNIT + _BINS / 2 + 0.5, 0.0), _BINS - 1.0))


@compiled
def _drop(held: Any, score: float, weight: float, date: int) -> float:
    """Take out of its bin what the curve has yet to learn of a withdrawn label, and return that."""
    at, age = _bin_of(score), max(held.released - date, 0)
    if age and held.delays:
        weight *= math.exp(-age / held.mean_delay) if held.mean_delay else 0.0
    weight = min(weight, held.weights[at])
    if weight > 0:
        _shrink(held, at, weight / held.weights[at])
    return weight


@compiled
def _shrink(held: Any, at: int, share: float) -> None:
    held.weights[at] *= 1 - share
    held.scores[at] *= 1 - share
    held.events[at] *= 1 - share


@compiled
def _release(state: Any, held: Any, share: float) -> None:
    """Fit the curve to that share of every bin."""
    for at, weight in enumerate(held.weights):
        if weight * share > 1e-9:
            score = held.scores[at] / weight
            chance = _chance_in_sample(state, score)
            surprise = share * (held.events[at] - weight * chance)
            _fit(state, score, surprise, share * weight * chance * (1 - chance))
            _shrink(held, at, share)


@compiled
def _note_delay(held: Any, date: int) -> None:
    if not held.delays:
        held.released = held.now
    held.delays = min(held.delays + 1, _DELAY_MEMORY)
    held.mean_delay += (max(held.now - date, 0) - held.mean_delay) / held.delays


@compiled
def _relative_weight(state: Any, side: int, weight: float) -> float:
    state.labels[side] = _WEIGHT_MEMORY * state.labels[side] + 1
    share = 1 / state.labels[side]
    if weight != state.mean_weights[side]:
        state.mean_weights[side] = (1 - share) * state.mean_weights[side] + share * weight
    return float(weight / state.mean_weights[side])


@compiled
def _unit_weight(state: Any, weight: float) -> float:
    """The weight that counts as one observation: Σweight² / Σweight, which is 1 if all are 1."""
    state.weight_sum = _WEIGHT_MEMORY * state.weight_sum + weight
    state.weight_squares = _WEIGHT_MEMORY * state.weight_squares + weight * weight
    return float(max(state.weight_squares / state.weight_sum, weight / _HEAVIEST))


@compiled
def _pieces(score: float) -> _Four:
    inside = min(max(score, -1.0), 1.0)
    return (
        1.0,
        max(min(score + 1, 0.0), -FLAT_BEYOND),
        inside,
        min(max(score - 1, 0.0), FLAT_BEYOND),
    )


@compiled
def _sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


@compiled
def _chance_in_sample(state: Any, score: float) -> float:
    """The probability of a positive, if each class's mean weight were 1."""
    negative, positive = state.mean_weights[0], state.mean_weights[1]
    shifted = negative != positive and state.labels[0] > 0 and state.labels[1] > 0
    shift = math.log(negative) - math.log(positive) if shifted else 0.0
    return _sigmoid(_dot(state.curve, _pieces(score)) + shift)


def lowest_score(state: Any, probability: float) -> float:
    """The score at which the probability is reached. It is infinite if all do, or none."""
    intercept, below, inside, above = state["curve"]
    rises = np.array([-inside - FLAT_BEYOND * below, -inside, inside, inside + FLAT_BEYOND * above])
    with np.errstate(divide="ignore"):
        wanted = np.log(probability) - np.log1p(-probability) - intercept
    return float(
        np.interp(wanted, rises, [-1 - FLAT_BEYOND, -1, 1, 1 + FLAT_BEYOND], -math.inf, math.inf)
    )


@compiled
def _fit(state: Any, score: float, surprise: float, information: float) -> None:
    """One Newton step.

    `surprise` and `information` are the log likelihood's slope and curvature in the log-odds.
    """
    pieces, covariance = _pieces(score), state.covariance
    row = _times(covariance, pieces)
    gain = 1 / (1 + information * _dot(row, pieces))
    for i in range(_SIZE):
        state.curve[i] += row[i] * gain * surprise
        for j in range(_SIZE):
            covariance[i, j] -= row[i] * row[j] * (gain * information)
        if covariance[i, i] < _FIRST_VARIANCE:
            covariance[i, i] += _DRIFT * surprise * surprise
    _keep_rising(state.curve, covariance)


@compiled
def _times(matrix: Floats, pieces: _Four) -> _Four:
    return (
        _dot(matrix[0], pieces),
        _dot(matrix[1], pieces),
        _dot(matrix[2], pieces),
        _dot(matrix[3], pieces),
    )


@compiled
def _dot(numbers: Any, pieces: _Four) -> float:
    total = 0.0
    for i, piece in enumerate(pieces):
        total += numbers[i] * piece
    return total


@compiled
def _keep_rising(curve: Floats, covariance: Floats) -> None:
    """Lift any slope that fell too low. The numbers that moved to make up for it move back too."""
    for slope in range(1, _SIZE):
        if curve[slope] < _FLATTEST:
            lift = (_FLATTEST - curve[slope]) / covariance[slope, slope]
            for i in range(_SIZE):
                curve[i] += lift * covariance[i, slope]
    for slope in range(1, _SIZE):
        curve[slope] = max(curve[slope], _FLATTEST)
