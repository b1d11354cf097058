import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_svm.errors import Reason
from stream_svm.model import Model
from stream_svm.options import ModelOptions, Patience
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.pipeline.waiting import Waiting
from tests.support import streams
from tests.support.offline import replayed
from tests.support.streams import label_of, unlabelled

PATIENCE = Patience(wait_ms=1000, max_pending=100)
A, B, C = streams.examples(3)
batch_sizes = pytest.mark.parametrize("batch", [1, 1000])


def outcome(run):
    counts = {key: n for key, n in run.pipeline.counts.items() if n and key != "predictions"}
    return len(run.predictions), run.pipeline.model.step, counts


@batch_sizes
@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([unlabelled(A), label_of(A)], (1, 1, {"joined": 1})),
        ([label_of(A), unlabelled(A)], (1, 1, {"joined": 1})),
        ([unlabelled(A), unlabelled(B), label_of(B), label_of(A)], (2, 2, {"joined": 2})),
        ([unlabelled(A), label_of(A), label_of(A)], (1, 1, {"joined": 1, "repeated": 1})),
        ([label_of(A), label_of(A), unlabelled(A)], (1, 1, {"joined": 1, "repeated": 1})),
        ([A, label_of(A)], (1, 1, {"repeated": 1})),
        ([label_of(A), A], (1, 1, {"repeated": 1})),
        ([unlabelled(A), A, label_of(A)], (2, 1, {"replaced": 1, "repeated": 1})),
        ([unlabelled(A), unlabelled(A), label_of(A)], (2, 1, {"replaced": 1, "joined": 1})),
        ([unlabelled(A) | {"id": 7}, label_of(A) | {"id": "7"}], (1, 1, {"joined": 1})),
        ([unlabelled(A), label_of(B)], (1, 0, {})),
        ([{"label": 1}], (0, 0, {Reason.BAD_ID: 1})),
    ],
)
def test_each_prediction_takes_at_most_one_label(messages, expected, batch):
    assert outcome(replayed(messages, patience=PATIENCE, batch=batch)) == expected


@batch_sizes
@pytest.mark.parametrize("options", [ModelOptions(), ModelOptions(lam=0.01)])
def test_losses_are_those_of_the_published_scores(options, batch):
    stream = list(streams.examples(300))
    run = replayed(streams.delayed(stream, 50), options, PATIENCE, batch)
    hinge, errors = streams.losses(run.predictions, {e["id"]: e["label"] for e in stream})
    totals = run.pipeline.model.report().totals
    assert (totals.examples, totals.zero_one_loss) == (300, errors)
    assert totals.hinge_loss == pytest.approx(hinge, abs=1e-9)


@batch_sizes
def test_a_label_right_behind_its_example_teaches_what_a_labelled_example_does(batch):
    stream = [e | {"weight": 1 + n % 3} for n, e in enumerate(streams.examples(100))]
    on_example = [m for e in stream for m in (unlabelled(e) | {"weight": e["weight"]}, label_of(e))]
    on_label = [m for e in stream for m in (unlabelled(e), label_of(e) | {"weight": e["weight"]})]
    for messages in (on_example, on_label):
        run = replayed(messages, patience=PATIENCE, batch=batch)
        assert run.predictions == replayed(stream).predictions


@batch_sizes
def test_a_label_past_the_wait_is_not_learned(batch):
    messages = [unlabelled(A), unlabelled(B), label_of(A), label_of(B)]
    run = replayed(messages, patience=PATIENCE, batch=batch, times=[0, 0, 1000, 1001])
    run.pipeline.expire(2002)
    assert outcome(run) == (2, 1, {"joined": 1, "timeout": 1, "unmatched": 1})
    assert not any(table.rows for table in run.pipeline.waiting.tables)


def test_rows_expire_by_record_time():
    run = replayed(map(unlabelled, [A, B, C]), patience=PATIENCE, times=[0, 500, 900])
    run.pipeline.expire(1500)
    assert list(run.pipeline.waiting.examples.rows) == [B["id"], C["id"]]
    assert run.pipeline.counts["timeout"] == 1


def test_every_table_is_bounded_by_max_pending():
    stream = list(streams.examples(900))
    messages = [*map(unlabelled, stream[:300]), *map(label_of, stream[300:600]), *stream[600:]]
    run = replayed(messages, patience=PATIENCE)
    assert [len(table.rows) for table in run.pipeline.waiting.tables] == [100, 100, 100]
    assert outcome(run) == (600, 300, {"overflow": 200, "unmatched": 200})


def test_the_size_of_a_commit_follows_the_change_and_not_the_table():
    def change_size(waiting_rows):
        patience = Patience(wait_ms=1000)
        pipeline = replayed(
            map(unlabelled, streams.examples(waiting_rows)), None, patience
        ).pipeline
        pipeline.waiting.forget_changes()
        replayed([label_of(A), unlabelled(B) | {"id": "new"}], pipeline=pipeline)
        return sum(map(len, pipeline.waiting.take_changes()))

    assert change_size(10) == change_size(5000)


POOL = list(streams.examples(6, classes=["a", "b", "c"]))
jumbles = st.lists(
    st.sampled_from([*POOL, *map(unlabelled, POOL), *map(label_of, POOL)]), max_size=40
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(jumbles, st.integers(1, 7))
def test_neither_batches_nor_restarts_change_the_join(messages, batch):
    options, patience = ModelOptions(multiclass=True), Patience(wait_ms=1, max_pending=3)
    whole = replayed(messages, options, patience)

    model, stored, predictions = Model(options), Waiting(), []
    for start in range(0, len(messages), batch):
        restored = Waiting()
        for page in stored.snapshot():
            restored.apply(page)
        pipeline = Pipeline(model, restored, patience)
        predictions += replayed(messages[start : start + batch], pipeline=pipeline).predictions
        for page in restored.take_changes():
            stored.apply(page)

    assert predictions == whole.predictions
    assert model.report() == whole.pipeline.model.report()
    assert [list(t.rows) for t in stored.tables] == [
        list(t.rows) for t in whole.pipeline.waiting.tables
    ]
