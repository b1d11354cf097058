"""AUC, average precision and log loss, against scikit-learn on what was published."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from stream_svm.model import Model
from stream_svm.model.checkpoint import image_of
from stream_svm.model.monitor.ranking import FEWEST_RECENT, Ranking
from tests.support.learning import feed, new_model, rare_stream, run_numbers


@pytest.mark.parametrize("delay", [0, 5000])
@pytest.mark.parametrize("lam", [None, 1e-20, 1e-4, 1.0, 1e20])
def test_the_figures_are_those_of_the_published_predictions(lam, delay):
    (values, labels), model = rare_stream(30_000, 0.02), new_model(lam=lam)
    said = run_numbers(model, values, labels, delay)
    ranking = model.report().ranking["all"]
    assert ranking.auc == pytest.approx(roc_auc_score(labels, said.scores), abs=5e-4)
    precision = average_precision_score(labels, said.scores)
    assert ranking.average_precision == pytest.approx(precision, abs=2e-3)
    assert ranking.log_loss == pytest.approx(log_loss(labels, said.probabilities), abs=1e-6)


def test_the_curve_is_what_flagging_from_each_score_would_give():
    (values, labels), model = rare_stream(20_000, 0.05), new_model()
    scores, curve = (
        run_numbers(model, values, labels).scores,
        model.monitor.histogram.precision_recall()["all"],
    )
    assert (len(curve), curve[-1].recall) == (100, 1)
    for point in curve:
        assert point.precision == pytest.approx(labels[scores >= point.score].mean())
        assert point.recall == pytest.approx((scores >= point.score)[labels].mean())


@pytest.mark.parametrize(("share", "count"), [(0.005, 150_000), (0.5, 600_000)])
def test_the_recent_window_forgets_but_holds_enough_positives(share, count):
    (values, labels), model = rare_stream(count, share), new_model(lam=0.01)
    run_numbers(model, values, labels)
    assert model.report().ranking["recent"].auc > 0.85
    run_numbers(model, values[-150_000:], labels[:150_000][::-1])
    ranking = model.report().ranking
    assert ranking["recent"].auc == pytest.approx(0.5, abs=0.07)
    assert ranking["all"].auc > 0.65
    assert FEWEST_RECENT * 0.99 < ranking["recent"].positives < 600


def test_there_is_nothing_to_measure_without_both_classes_or_with_many():
    model, multiclass = new_model(), new_model(multiclass=True)
    feed(multiclass, [{"x": 1}, {"x": 2}], ["a", "b"])
    assert model.report().ranking["all"] == multiclass.report().ranking["all"] == Ranking()
    feed(model, [{"x": 1}], [0])
    assert model.report().ranking["all"] == Ranking(0, 1, None, None, np.log(2))
    assert (
        model.monitor.histogram.precision_recall()
        == multiclass.monitor.histogram.precision_recall()
        == {"all": [], "recent": []}
    )


def test_a_delta_holds_only_the_bins_that_changed():
    (values, labels), model = rare_stream(20_000, 0.3), new_model()
    run_numbers(model, values, labels)
    model.take_delta()
    run_numbers(model, values[:10], labels[:10])
    assert image_of(model, whole=False).sections["bins"].shape[0] <= 10
    assert image_of(model).sections["bins"].shape[0] > 2000


def test_a_rollback_keeps_the_figures_and_a_warm_start_clears_them():
    (values, labels), model = rare_stream(2000, 0.3), new_model(threshold=0.5)
    older = Model.from_snapshot(model.snapshot())
    run_numbers(model, values, labels)
    before = model.report()
    model.rewind(older)
    assert model.report().ranking == before.ranking
    assert model.report().flags.flagged == before.flags.flagged > 0
    model.clear_totals()
    assert model.report() == older.report()
