"""`--cross` and `--interactions`: what they learn, and how they are explained."""

import numpy as np
import pytest

from stream_svm import StreamSVM
from stream_svm.errors import BadUsage
from stream_svm.limits import MAX_PRODUCTS
from stream_svm.model import Model
from stream_svm.options import ModelOptions
from tests.support.learning import explain, feed, mixed_stream, new_model, scores_of, tenants

POINTS = np.random.default_rng(0).normal(size=(3000, 2))
NUMBERS = [{"x": x, "y": y} for x, y in POINTS.tolist()]
SIDES = [{"x": str(x > 0), "y": str(y > 0)} for x, y in POINTS]
HALVES = [{"x": str(x > 0), "y": y} for x, y in POINTS.tolist()]
XOR = (POINTS.prod(axis=1) > 0).tolist()
RING = (np.abs(np.hypot(*POINTS.T) - 1.2) < 0.45).tolist()


def late_error(features, labels, **options):
    return (feed(new_model(**options), features, labels).classes != labels)[-1000:].mean()


@pytest.mark.parametrize("features", [NUMBERS, SIDES, HALVES])
@pytest.mark.parametrize(
    "options", [{"cross": ("x,y",)}, {"cross": ("y,x",), "lam": 1e-3}, {"interactions": True}]
)
def test_an_exclusive_or_is_learned(features, options):
    assert late_error(features, XOR, **options) < 0.04
    assert late_error(features, XOR, lam=options.get("lam")) > 0.25


def test_interactions_learn_a_ring():
    assert late_error(NUMBERS, RING, interactions=True) < 0.05 < 0.09 < late_error(NUMBERS, RING)


def test_interactions_do_no_harm_where_there_are_none():
    stream = mixed_stream(4000)
    errors = [
        feed(new_model(interactions=on), *stream).classes != stream[1] for on in (False, True)
    ]
    assert errors[1].mean() < 1.03 * errors[0].mean()


def test_a_cross_of_three_learns_their_parity_and_reaches_nested_fields():
    bits = np.random.default_rng(0).integers(2, size=(1500, 3))
    features = [{"a": str(a), "b": {"inner": str(b)}, "bb": "-", "c": [str(c)]} for a, b, c in bits]
    model = new_model(cross=("c,a,b",))
    assert (feed(model, features, bits.sum(1) % 2).classes == bits.sum(1) % 2)[-1000:].all()
    parts, _ = explain(model, model.pack([{**features[0], "a": "0", "c": ["1"]}]), 0)
    assert [name for name in parts if "×" in name] == [f"a=0 × b.inner={bits[0, 1]} × c=1"]


def test_an_explanation_names_the_fields_of_a_grid():
    model = new_model(interactions=True)
    feed(model, HALVES, XOR)
    example = {"x": "True", "y": 1.0}
    parts, bias = explain(model, model.pack([example]), 0)
    assert max(parts, key=parts.get) == "x=true × y"
    assert [sum(parts.values()) + bias] == pytest.approx(scores_of(model, [example]))


def test_grids_depend_on_neither_the_order_of_fields_nor_other_examples():
    features, labels = mixed_stream(300)
    model = new_model(interactions=True)
    feed(model, features, labels)
    turned = [dict(reversed(example.items())) for example in features]
    assert scores_of(model, turned[::-1])[::-1] == pytest.approx(scores_of(model, features))


def test_grids_leave_room_for_the_fields_themselves():
    model = new_model(interactions=True, max_features=2000)
    feed(model, NUMBERS, RING)
    assert 1000 <= model.report().features < 1200
    assert not model.learner.vocabulary.shared


def test_a_cross_of_long_lists_is_cut_short():
    tags = list(map(str, range(3000)))
    model = new_model(cross=("a,b", "a,a,b,b"))
    feed(model, [{"a": tags, "b": tags}], [1])
    assert model.report().features == 2 * len(tags) + MAX_PRODUCTS


def test_a_change_of_options_drops_the_products_that_it_ends():
    features, labels = mixed_stream(200)
    model = new_model(cross=("y,x", "colour,y"), interactions=True, per=("tags",))
    feed(model, features, labels)
    model.configure(ModelOptions(cross=("x,y",), per=("colour",)), accept_changes=True)
    names = set(map(model.learner.vocabulary.name, model.learner.vocabulary.named()))
    assert {name for name in names if "colour" in name or "×" in name} == {"x × y"}
    feed(model, features, labels)
    assert sum(tenant.examples for tenant in tenants(model)) == 200
    assert Model.from_snapshot(model.snapshot()).snapshot() == model.snapshot()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cross": ("x",)}, "--cross takes 2 to 4 fields"),
        ({"cross": ("x,",)}, "--cross needs field names"),
        ({"cross": ("x,y",), "ignore": ("y",)}, "--cross names 'y'"),
        ({"cross": ("x,card",), "entity": ("card",)}, "--cross names 'card'"),
        ({"cross": ("x,y",), "per": ("y",)}, "--cross and --per"),
        ({"per": ("x", "y")}, "--per takes one field"),
        ({"per": ("x",), "text": ("x",)}, "--text and --per"),
        ({"interactions": True, "lam": 0.1}, "--interactions .* --lambda"),
    ],
)
def test_what_cannot_work_is_refused_by_name(options, cause):
    with pytest.raises(BadUsage, match=cause):
        new_model(**options)


def test_the_python_classifier_takes_the_options_and_keeps_them_in_its_file(tmp_path):
    rows = [row | {"shop": i % 3} for i, row in enumerate(NUMBERS[:300])]
    estimator = StreamSVM(cross=[("x", "y")], interactions=True, per="shop").clone()
    estimator.learn_many(rows, XOR[:300])
    model = new_model(cross=("x,y",), interactions=True, per=("shop",))
    feed(model, rows, XOR[:300])
    estimator.save(tmp_path / "model.json")
    loaded = StreamSVM.load(tmp_path / "model.json")
    assert loaded.score_many(rows) == scores_of(model, rows)
    assert (loaded.cross, loaded.interactions, loaded.per) == (["x,y"], True, ["shop"])
