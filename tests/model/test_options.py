"""Labels, and options that make no sense or contradict a stored model."""

import pytest

from stream_svm.errors import BadUsage, Fatal, Reason
from stream_svm.limits import MAX_CLASSES
from stream_svm.model import UNLABELLED, Model
from stream_svm.options import ModelOptions
from tests.support.learning import feed, mixed_stream, new_model


@pytest.mark.parametrize(
    ("options", "labels", "numbers"),
    [
        ({}, [1, 1.0, True, "TRUE", " +1", "1.0"], [1] * 6),
        ({}, [0, -1, False, "False", "-1.0", None], [0] * 5 + [UNLABELLED]),
        ({"classes": ("ham", "spam")}, ["spam", " Ham "], [1, 0]),
        ({"classes": ("a", "A", "7")}, ["A", "a", 7, 7.0], [1, 0, 2, 2]),
        ({"multiclass": True}, [1, True, "b", "1", "true"], [0, 1, 2, 0, 1]),
    ],
)
def test_labels_are_numbered(options, labels, numbers):
    model = new_model(**options)
    for _ in ("met for the first time", "remembered"):
        got, faults = model.number_labels(labels)
        assert (got.tolist(), faults) == (numbers, {})


@pytest.mark.parametrize(
    "label", [2, 0.5, "yes", "", [1], {}, float("nan"), 10**5000], ids=range(8)
)
def test_another_label_is_a_fault_that_points_to_classes(label):
    numbers, faults = new_model().number_labels([1, label])
    assert numbers.tolist() == [1, UNLABELLED]
    assert faults[1].reason == Reason.LABEL_NOT_IN_CLASSES
    assert "--classes" in faults[1].detail


def test_classes_are_added_up_to_the_limit():
    model = new_model(multiclass=True)
    labels = list(range(MAX_CLASSES))
    scores = feed(model, [{"k": str(label)} for label in labels] * 5, labels * 5)
    assert scores.classes[-MAX_CLASSES:].tolist() == labels
    assert "limit" in model.number_labels(["one more"])[1][0].detail


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"lam": 0.0}, "--lambda"),
        ({"lam": float("nan")}, "--lambda"),
        ({"max_features": 0}, "--max-features"),
        ({"classes": ("one",)}, "--classes"),
        ({"classes": ("a", "a")}, "--classes"),
        ({"class_weight": ("spam=5",)}, "the classes are -1, 1"),
        ({"class_weight": ("1=-2",)}, "--class-weight"),
        ({"class_weight": ("balanced", "1=2")}, "'balanced' alone"),
        ({"text": ("a",), "ignore": ("a",)}, "--text and --ignore"),
    ],
)
def test_senseless_options_are_refused(options, named):
    with pytest.raises(BadUsage, match=named):
        new_model(**options)


def test_a_contradicting_option_is_refused_with_both_values():
    model = new_model(lam=0.1, text=("a", "b"))
    model.configure(ModelOptions(lam=0.1, text=("b", "a")))
    with pytest.raises(Fatal, match=r"--lambda 0\.1.*no --lambda.*--name"):
        model.configure(ModelOptions(text=("a", "b")))


@pytest.mark.parametrize("lam", [None, 0.01])
def test_new_class_weights_are_adopted_and_reach_a_follower(lam):
    even, biased = new_model(lam=lam), new_model(lam=lam)
    follower = Model.from_snapshot(biased.snapshot())
    biased.configure(ModelOptions(lam=lam, class_weight=("1=20",)))
    follower.apply_delta(biased.take_delta())
    stream = mixed_stream(1000)
    assert feed(follower, *stream).classes.mean() > feed(even, *stream).classes.mean() + 0.1
