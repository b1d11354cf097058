"""What the rest of the model asks of a learner, and the one place that chooses between the two.

Compiled code cannot call through a module, so `score` and `step` make the choice themselves.
"""

from typing import Protocol

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.model.learners import lanes, pegasos
from stream_svm.model.storage.cells import Cells
from stream_svm.model.storage.state import State
from stream_svm.model.work import Work


class Learner(Protocol):
    """pegasos.py and lanes.py are each one of these."""

    RAW_TERMS: bool
    """Whether it takes each token as it is, unscaled: see encoding/terms.py."""
    ARRAY: str
    """The array of `State` that holds its cells."""

    def table(self, state: State) -> Records:
        """[cell, V or U, learner]: a view of the two sums behind its weights."""

    def ages(self, state: State, t: float) -> Floats:
        """[feature or bias, learner]: what a change of v after t steps adds to u."""

    def cell_weights(self, state: State, cells: Cells) -> Floats:
        """[cell]: the weights that `score` serves."""

    def served(self, state: State, rows: Ints) -> Floats:
        """[row, output]: the same as a table."""

    def regularisation(self, state: State) -> float:
        """The λ of the reported objective."""


def learner_for(settings: Records) -> Learner:
    if settings["lam"][0]:
        return pegasos
    return lanes


@compiled
def score(state: State, work: Work, size: int) -> None:
    """Fill in `work.scores` and `work.votes` from the first `size` terms."""
    if state.settings[0].lam:
        pegasos.score(state, work, size)
    else:
        lanes.score(state, work, size)


@compiled
def needs_step(state: State, work: Work, label: int) -> bool:
    """Whether the example that `score` has just seen is inside the margin."""
    if state.settings[0].lam:
        return pegasos.needs_step(state, work, label)
    return lanes.needs_step(state, work, label)


@compiled
def step(state: State, work: Work, size: int, label: int, weight: float) -> None:
    """Learn the example that `score` has just seen."""
    if state.settings[0].lam:
        pegasos.step(state, work, size, label, weight)
    else:
        lanes.step(state, work, size, label, weight)
