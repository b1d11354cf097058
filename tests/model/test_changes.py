"""A model whose feature options change, and one that is paused."""

import pytest
from msgspec.structs import replace

from stream_svm.errors import Fatal
from stream_svm.model import Model
from stream_svm.options import LabelWait, ModelOptions
from tests.support import streams
from tests.support.learning import strongest
from tests.support.offline import replayed

STREAM = list(streams.examples(600))


def taught(**options):
    return replayed(STREAM, ModelOptions(**options)).pipeline.model


def scores(model, keep=None):
    probes = [
        {"features": {k: v for k, v in e["features"].items() if k in (keep or [k])}}
        for e in STREAM[:9]
    ]
    return [prediction["score"] for prediction in replayed(probes, model=model).predictions]


@pytest.mark.parametrize(
    "change",
    [
        {"ignore": ("country",)},
        {"text": ("country",)},
        {"entity": ("country",)},
        {"categorical": ("x",)},
    ],
    ids=str,
)
def test_a_change_needs_accepting_and_spares_the_other_fields(change):
    model, options, [[field]] = taught(), ModelOptions(**change), change.values()
    follower, others = Model.from_snapshot(model.snapshot()), {"x", "amount", "country"} - {field}
    before = scores(model, others)
    with pytest.raises(Fatal, match=f"{field}.*--accept-changes"):
        model.configure(options)

    model.take_delta()
    model.configure(options, accept_changes=True)
    assert (model.step, scores(model, others)) == (600, before)
    assert not [name for name, _ in strongest(model, 1000) if name.startswith(field)]
    replayed(STREAM, model=model)
    follower.apply_delta(model.take_delta())
    assert follower.snapshot() == model.snapshot() and scores(follower) == scores(model)


def test_a_change_that_reads_a_field_as_before_loses_nothing():
    model = taught(entity=("note",))
    before = strongest(model, 1000)
    model.configure(replace(model.options, categorical=("country",), numeric=("x",)), True)
    assert strongest(model, 1000) == before


@pytest.mark.parametrize(
    "change", [{"lam": 0.1}, {"multiclass": True}, {"max_features": 5}], ids=str
)
def test_a_change_of_every_weights_meaning_is_never_accepted(change):
    with pytest.raises(Fatal, match="own option, or start a new model"):
        taught().configure(ModelOptions(ignore=("x",), **change), accept_changes=True)


def test_a_rollback_across_a_change_keeps_the_new_options():
    model, older, options = taught(), taught(), ModelOptions(ignore=("country",))
    expected = scores(older, {"x", "amount", "note"})
    model.configure(options, accept_changes=True)
    replayed(STREAM, model=model)
    model.rewind(older)
    assert (model.options, model.step, scores(model)) == (options, 600, expected)


@pytest.mark.parametrize("lam", [None, 0.01])
def test_a_paused_model_counts_its_losses_and_does_not_move(lam):
    model = taught(lam=lam)
    before, model.paused = replayed(map(streams.unlabelled, STREAM), model=model).predictions, True
    model.clear_totals()
    run = replayed(streams.delayed(STREAM, 5), label_wait=LabelWait(wait_ms=1), model=model)
    assert run.predictions == before
    hinge, errors = streams.losses(before, {e["id"]: e["label"] for e in STREAM})
    totals = model.report().totals
    assert (totals.examples, totals.zero_one_loss, model.step) == (600, errors, 600)
    assert totals.hinge_loss == pytest.approx(hinge)


def test_a_waiting_example_that_the_new_options_cannot_read_is_not_learned():
    wait, waiting = (
        LabelWait(wait_ms=1),
        [{"id": n, "features": {"card": 1, "n": "n/a"}} for n in range(3)],
    )
    pipeline = replayed(waiting, ModelOptions(entity=("card",)), wait).pipeline
    model = pipeline.model
    model.configure(ModelOptions(numeric=("n",)), accept_changes=True)
    follower = Model.from_snapshot(model.take_delta())
    replayed([{"id": n, "label": 1} for n in range(3)], pipeline=pipeline)
    follower.apply_delta(model.take_delta())
    assert follower.snapshot() == model.snapshot()
    assert (model.report().totals.examples, model.report().bias) == (3, 0)


def test_an_ignored_field_leaves_the_tenants_and_the_grids_too():
    model = taught(per=("note",), interactions=True)
    assert b"country" in model.snapshot()
    model.configure(replace(model.options, ignore=("country",)), accept_changes=True)
    names = list(map(model.learner.vocabulary.name, model.learner.vocabulary.named()))
    assert not any("country" in name for name in names)
    assert any("×" in name for name in names)
