"""`make upgrade`: each release runs on real Kafka, and this tree takes over from it.

Both are driven as a user would, by the command line and HTTP. It needs the repository's history
and compiles every release, so the default suite leaves it out.
"""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import asdict

from stream_svm.log.connect import connect
from stream_svm.model.storage.forms import FORMAT
from tests.compatibility.pins.results import counts_of
from tests.faults.audit import shard_states
from tests.support import streams
from tests.support.daemon import Process, cli
from tests.support.kafka import eventually
from tests.support.slow_join import held_by

RELEASES = {"f7a215b": 1, "6880308": 2}
"""Each release's commit, and the format that it stores."""
ROOT = Path(__file__).parents[2]
PROBES = [streams.unlabelled(example) for example in streams.examples(30, seed=1)]
CLASSES = ("low", "mid", "high")


def running(tree):
    """An environment in which `python -m stream_svm` is that tree's."""
    return os.environ | {"PYTHONPATH": str(tree), "PYTHONSAFEPATH": "1"}


NEW = running(ROOT)


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def old(release, tmp_path_factory):
    tree = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", release, "stream_svm"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    return running(tree)


def as_released(prediction):
    """The keys that every release's predictions have. A later one may add others."""
    return {key: prediction[key] for key in ("id", "prediction", "score", "probability", "step")}


def answers(daemon):
    status, text = daemon.request("/predict", PROBES)
    assert status == 200, text
    return list(map(as_released, json.loads(text)))


def check_that_it_is_refused(stored, run, old):
    show = [sys.executable, "-m", "stream_svm", "model", "show", *stored]
    with subprocess.Popen(show, env=old, stderr=subprocess.PIPE, text=True) as refusing:
        refused = any(f"is in format {FORMAT}" in line for line in refusing.stderr)
        refusing.kill()  # The first release can hang on its way out, after such an error.
    assert refused
    with Process(*run, env=old) as daemon:
        assert daemon.child.wait(60) == 1
        assert f"is in format {FORMAT}" in daemon.logs


@pytest.mark.parametrize("model", [["--text", "note"], ["--lambda", "0.01"]], ids=" ".join)
def test_the_new_daemon_takes_over(model, release, old, broker, name, tmp_path):
    cluster = ["--bootstrap-servers", broker.address]
    stored = [*cluster, "--name", name]
    run = [*stored, *model, "--input", name, "--shards", 2, "--label-wait", "1h"]
    run += ["--history-interval", "200ms", "--history-keep", 100]
    stream = list(streams.examples(900))

    def produce(messages):
        file = streams.write_jsonl(tmp_path / "rows.jsonl", messages)
        cli("produce", file, *cluster, "--topic", name, "--partitions", 4, env=old)

    def kept(env):
        return json.loads(cli("model", "history", *stored, "--json", env=env).stdout)

    produce(streams.delayed(stream[:400], 20))
    with Process(*run, env=old) as daemon:
        daemon.wait_for("model_step", 2 * 400, seconds=300)
        eventually(lambda: kept(old)[-1]["step"] == 400)
        at_400 = answers(daemon)
        produce([*streams.delayed(stream[400:800], 20), *map(streams.unlabelled, stream[800:])])
        daemon.wait_for("model_step", 2 * 800)
        daemon.wait_for("predictions_total", 900)
        at_800 = answers(daemon)
        daemon.stop()
    history = kept(old)
    assert at_400 != at_800
    assert kept(NEW) == history

    with Process(*run, env=NEW) as daemon:
        daemon.wait_for("model_step", 2 * 800, seconds=300)
        assert answers(daemon.ready()) == at_800
        produce(map(streams.label_of, stream[799:]))
        daemon.wait_for("model_step", 2 * 900)
        daemon.wait_for("late_labels_total", 1, outcome="repeated")
        assert daemon.metric("late_labels_total", outcome="joined") == 100
        assert daemon.metric("examples_total") == 100
        assert daemon.metric("model_step") == 2 * 900
        at_900 = answers(daemon)
        daemon.stop()

    with Process(*run, env=NEW) as daemon:  # The state now has frames of both versions.
        daemon.wait_for("model_step", 2 * 900)
        assert answers(daemon.ready()) == at_900
        assert "step 400" in cli("model", "rollback", *stored, "--to-step", 400, env=NEW).stdout
        assert answers(daemon) == at_400
        daemon.stop()

    if RELEASES[release] < FORMAT:
        check_that_it_is_refused(stored, run, old)
    assert json.loads(cli("model", "show", *stored, "--json", env=NEW).stdout)["step"] == 400


@pytest.mark.parametrize("release", ["6880308"], indirect=True)  # The first had no --on-timeout.
def test_waiting_examples_and_labels_are_each_learned_once(old, broker, name, tmp_path):
    """The release holds them all back from the model. Some labels are ahead of their example."""
    cluster = ["--bootstrap-servers", broker.address]
    run = [*cluster, "--name", name, "--input", name, "--label-wait", "1h", "--on-timeout", "0"]
    stream, start = list(streams.examples(400)), 1_700_000_000_000

    def produce(messages, minute):
        rows = [message | {"at": start + minute * 60_000} for message in messages]
        file = streams.write_jsonl(tmp_path / "rows.jsonl", rows)
        cli("produce", file, *cluster, "--topic", name, "--time-field", "at", env=NEW)

    def positives(examples):
        return [streams.label_of(example) for example in examples if example["label"]]

    examples, labels = list(map(streams.unlabelled, stream)), positives(stream)
    produce([*positives(stream[300:]), *examples[:100], *positives(stream[:100])], 0)
    produce(examples[100:300], 1)
    with Process(*run, env=old) as daemon:
        daemon.wait_for("predictions_total", 300, seconds=300)
        assert daemon.metric("model_step") == 0
        daemon.stop()

    reversal = labels[0] | {"label": 0}
    produce([*positives(stream[100:300]), *examples[300:], reversal], 2)
    produce(map(streams.unlabelled, streams.examples(20, first_id=400)), 200)
    with Process(*run, "--state-dir", tmp_path / "state", env=NEW) as daemon:
        daemon.wait_for("predictions_total", 120, seconds=300)
        daemon.stop()
    with closing(connect(broker.address, "librdkafka", {})) as log:
        (state,) = shard_states(log, name)
    held = len(labels) - 1
    assert (state.model.step, held_by(state.model)) == (420, {0: 420 - held, 1: held})
    assert counts_of(asdict(state.model.report().totals)) == (400, held)


@pytest.mark.parametrize(
    "model", [[], ["--text", "note"], ["--multiclass"], ["--lambda", "0.01"]], ids=" ".join
)
def test_a_model_file_scores_and_learns_alike(model, release, old, tmp_path):
    classes = CLASSES if "--multiclass" in model else None
    first = streams.write_jsonl(tmp_path / "first.jsonl", streams.examples(500, 0, classes))
    more = streams.write_jsonl(tmp_path / "more.jsonl", streams.examples(200, 2, classes))
    before, after = tmp_path / "before.json", tmp_path / "after.json"
    cli("replay", first, *model, "--save", before, env=old)
    assert json.loads(before.read_text())["format"] == RELEASES[release]

    replay = ["replay", more, "--warm-start", before, "--predictions", "-", "--save", after]
    outputs = (cli(*replay, env=env).stdout.splitlines() for env in (old, NEW))
    expected, found = ([as_released(json.loads(line)) for line in lines] for lines in outputs)
    assert len(expected) == 200 and found[0] == expected[0]
    if RELEASES[release] == 1:  # Its calibration learned by another rule.
        for prediction in expected + found:
            del prediction["probability"]
    assert found == expected
    if RELEASES[release] < FORMAT:
        refusal = cli("model", "show", after, status=1, env=old).stderr
        assert f"format {FORMAT}, which is newer" in refusal
