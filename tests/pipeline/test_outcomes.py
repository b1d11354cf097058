import json

from hypothesis import given, settings
from hypothesis import strategies as st

from stream_svm.errors import Reason
from stream_svm.join.rules import LABEL_OUTCOMES
from stream_svm.options import LabelWait, ModelOptions
from tests.support import streams
from tests.support.offline import replayed

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)
parts = {"id": st.integers(0, 3) | values, "label": st.integers(0, 1) | values, "weight": values}
parts["features"] = st.dictionaries(st.text(max_size=2), values, max_size=3) | values
messages = st.fixed_dictionaries({}, optional=parts).map(lambda m: json.dumps(m).encode())
mutated = st.builds(
    lambda value, at, noise: value[: at % len(value)] + noise + value[at % len(value) + 1 :],
    messages,
    st.integers(0, 200),
    st.binary(max_size=2),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.none() | st.binary(max_size=20) | messages | mutated, max_size=8), st.booleans())
def test_any_bytes_end_as_exactly_one_outcome(records, late):
    label_wait = LabelWait(wait_ms=1000) if late else None
    pipeline, predictions, faults = replayed([], label_wait=label_wait).pipeline, [], {}

    def labels_taken():
        return sum(pipeline.counts[name] for name in LABEL_OUTCOMES) + pipeline.waiting.marks.early

    for position, record in enumerate(records):
        skipped, labels = pipeline.counts["skipped"], labels_taken()
        run = replayed([record], pipeline=pipeline)
        skips, accepted = pipeline.counts["skipped"] - skipped, labels_taken() - labels
        accepted *= not run.predictions  # An example that comes again may revise its label.
        assert sorted([len(run.predictions), len(run.faults), skips, accepted]) == [0, 0, 0, 1]
        predictions += run.predictions
        if run.faults:
            faults[position] = run.faults[0].reason

    together = replayed(records, label_wait=label_wait)
    assert together.predictions == predictions
    assert {position: fault.reason for position, fault in together.faults.items()} == faults
    assert all(isinstance(p["score"], float) and 0 <= p["probability"] <= 1 for p in predictions)


def test_with_no_wait_a_lone_label_names_the_option():
    (fault,) = replayed([{"id": "a", "label": 1}]).faults.values()
    assert fault.reason == Reason.NEEDS_LABEL_WAIT
    assert "--label-wait" in fault.detail


def test_an_unusable_message_adds_no_class():
    too_deep = json.loads('{"a":' * 40 + "1" + "}" * 40)
    stream = [{"features": too_deep, "label": "ghost"}, *streams.examples(30, classes="abc")]
    run = replayed(stream, ModelOptions(multiclass=True))
    assert run.faults[0].reason == Reason.TOO_DEEP
    assert sorted(run.pipeline.model.report().classes) == ["a", "b", "c"]
