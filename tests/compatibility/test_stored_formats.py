"""Every format that was ever released opens whole, and goes on learning."""

import json
import pickle
from collections import Counter
from pathlib import Path

import pytest

from stream_svm.admin.rollback import history
from stream_svm.errors import Fatal
from stream_svm.model.file import load
from stream_svm.model.storage.forms import FORMAT
from stream_svm.state.names import Names
from tests.compatibility import pickled
from tests.compatibility.stored import CONFIG, NAME, STREAM, load_log, probe
from tests.faults.audit import shard_states
from tests.support import streams
from tests.support.offline import replayed
from tests.support.slow_join import held_by
from tests.support.threaded import Threaded
from tests.support.topics import published, send


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request):
    return Path(__file__).parent / f"format-{request.param}"


def as_it_scored(folder, key):
    return json.loads((folder / "scores.json").read_text())[key]


@pytest.mark.parametrize("file", ["default.json", "plain.json"])
def test_a_model_file(folder, file):
    model = load(folder / file)
    assert probe(model) == pytest.approx(as_it_scored(folder, file), rel=1e-9)
    replayed(streams.examples(10, seed=2), model=model)
    assert model.step == 210


def test_a_state_log(folder):
    log = load_log(folder / "log.msgpack.gz")
    for state, scores in zip(shard_states(log, NAME), as_it_scored(folder, "log"), strict=True):
        assert probe(state.model) == pytest.approx(scores, rel=1e-9)
    assert list(history(log, Names(NAME)))[-1].step == 100

    send(log, "events", map(streams.label_of, STREAM[99:]))
    daemon = Threaded(log, NAME, ["events"], **CONFIG).wait_for("model_step", 2 * 120)
    assert daemon.metric("late_labels_total", outcome="joined") == 20
    assert daemon.metric("late_labels_total", outcome="repeated") == 1
    daemon.stop()
    assert published(log, NAME) == []
    for state in shard_states(log, NAME):
        held = dict(zip(state.model.classes.names, held_by(state.model).values(), strict=True))
        assert held == Counter(example["label"] for example in STREAM)
        assert state.waiting.pending == 0


@pytest.fixture
def kept(folder):
    return pickle.loads((folder.parent / "pickles" / f"{folder.name}.pickle").read_bytes())


def test_a_pickled_estimator(kept):
    for options, (estimator, scores) in zip(pickled.OPTIONS, kept["estimators"], strict=True):
        assert estimator.score_many(pickled.PROBES) == pytest.approx(scores, rel=1e-9)
        estimator.learn_many(*pickled.stream(options, seed=4))
        assert estimator.score_many(pickled.PROBES) != pytest.approx(scores)


def test_a_message_from_another_shard(kept):
    for options, update, scores in kept["updates"]:
        assert pickled.scores_after_merging(options, update) == pytest.approx(scores, rel=1e-9)


def test_a_damaged_model_file_is_refused(folder, tmp_path):
    path = tmp_path / "model.json"
    path.write_text((folder / "default.json").read_text().replace("AAAA", "AAAB", 1))
    with pytest.raises(Fatal, match="checksum"):
        load(path)
