"""The compiled loop: for each example in order, score it, count its losses, then learn it."""

from stream_svm.compiled.arrays import Floats
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.features.walk import FINE, Rules, walk
from stream_svm.model import memos
from stream_svm.model.batches import NO_CLASS, NO_FLAG, SCORE_NOW, UNLABELLED, Scores
from stream_svm.model.encoding.products import give_rows
from stream_svm.model.encoding.tenants import count_tenant_losses
from stream_svm.model.encoding.vector import fill_terms, room_needed
from stream_svm.model.flags import count_outcome, decide
from stream_svm.model.kernel_batch import Batch
from stream_svm.model.learners import interface as learner
from stream_svm.model.learners.weighting import class_weight
from stream_svm.model.losses import best_class, count_losses, margin_and_rival
from stream_svm.model.reports.calibration import calibrate, probability
from stream_svm.model.reports.drift import BLOCK
from stream_svm.model.reports.histogram import count_score
from stream_svm.model.storage.room import Room, has_room
from stream_svm.model.storage.state import State
from stream_svm.model.work import Work


@entry_point
def run(
    state: State, rules: Rules, work: Work, batch: Batch, out: Scores, first: int
) -> tuple[int, int, Room]:
    """Run the examples from `first` on. Return where it stopped, and the last count of terms.

    If that is before the end, also return the room that it needs to go on.
    """
    size = 0
    for i in range(first, len(batch.starts)):
        label, weight = batch.labels[i], batch.weights[i]
        learning = label != UNLABELLED and weight > 0 and not batch.paused
        outcome, tokens, end = walk(batch.data, batch.starts[i], rules, work.tokens)
        if outcome != FINE:  # It has waited through a change of options that it does not fit.
            tokens, learning = 0, False
        room = room_needed(state, work, tokens)
        if learning and not has_room(state, room):
            return i, size, room

        size = fill_terms(state, work, tokens, learning)
        learner.score(state, work, size)
        if not batch.relearning:
            _predict_and_count(state, work, batch, out, i, learning)
        if learning:
            _learn(state, work, size, label, weight)
            batch.ends[i] = end
    return len(batch.starts), size, Room(0, 0, 0)


@compiled
def _learn(state: State, work: Work, size: int, label: int, weight: float) -> None:
    state.class_counts[label] += 1
    if work.example[0].products and learner.needs_step(state, work, label):
        size = give_rows(state, work, size)
    learner.step(state, work, size, label, weight * class_weight(state, label))
    state.core[0].clock += 1


@compiled
def _predict_and_count(
    state: State, work: Work, batch: Batch, out: Scores, i: int, learning: bool
) -> None:
    """Publish the prediction, or recall it for a late label. With a label, count its losses."""
    core, label = state.core[0], batch.labels[i]
    scores = work.scores[: state.settings[0].outputs]
    if len(batch.sources) and batch.sources[i] != SCORE_NOW:
        memo, now = batch.memos[batch.sources[i]], scores[0]
        predicted, lead = memos.read_memo(memo, work.votes, scores)
        # An untaught model scores 0, which says nothing of what later scores mean.
        basis = lead if lead or state.settings[0].multiclass else now
        chance = probability(core, basis)
        published = memos.read_published(memo) or memos.published_bits(NO_FLAG, chance)
    else:
        predicted, lead = _predict(state, scores)
        basis, chance = lead, probability(core, lead)
        out.flags[i] = flag = decide(state, lead, chance, batch.traffic)
        published = memos.published_bits(flag, chance)
        if len(batch.sources):
            memos.write_memo(batch.memos[i], predicted, lead, work.votes, scores)
            memos.write_published(batch.memos[i], published)
    _publish(state, out, i, predicted, scores, chance)
    if label == UNLABELLED:
        return

    margin = _margin(state, scores, predicted, lead, label)
    count_losses(state, margin, predicted, label)
    if work.example[0].tenant:
        count_tenant_losses(state, work.example[0].tenant, margin)
    if not state.settings[0].multiclass:
        count_score(state, work.bins, lead, memos.probability_in(published, label), label)
        count_outcome(state.totals[0], memos.flag_in(published), label)
    _end_block(state, batch, i)
    if learning and predicted != NO_CLASS:
        happened = predicted == label if state.settings[0].multiclass else label == 1
        calibrate(core, basis, chance, happened)
    core.step += not batch.paused


@compiled
def _predict(state: State, scores: Floats) -> tuple[int, float]:
    """Return a class and its lead over the runner-up. A binary model's lead is its score."""
    if not state.settings[0].multiclass:
        return (1 if scores[0] > 0 else 0), scores[0]
    predicted = best_class(state, scores, NO_CLASS)
    return predicted, (
        0.0 if predicted == NO_CLASS else margin_and_rival(state, scores, predicted)[0]
    )


@compiled
def _publish(
    state: State, out: Scores, i: int, predicted: int, scores: Floats, chance: float
) -> None:
    output = predicted if state.settings[0].multiclass else 0
    out.classes[i] = predicted
    out.scores[i] = 0.0 if output == NO_CLASS else scores[output]
    out.probabilities[i] = 0.0 if output == NO_CLASS else chance
    out.steps[i] = state.core[0].step


@compiled
def _margin(state: State, scores: Floats, predicted: int, lead: float, label: int) -> float:
    """The margin of a prediction as it was made. A class unknown at the time is an error."""
    if not state.settings[0].multiclass:
        return lead if label == 1 else -lead
    if predicted in (label, NO_CLASS):
        return lead
    return float(min(scores[label] - scores[predicted], 0.0))


@compiled
def _end_block(state: State, batch: Batch, i: int) -> None:
    totals = state.totals[0]
    if totals.examples % BLOCK == 0:
        batch.block_errors[i] = totals.block_errors
        totals.block_errors = 0
