"""`make upgrade`: each release runs on real Kafka, and this tree takes over from it.

Both are driven as a user would, by the command line and HTTP. It needs the repository's history
and compiles every release, so the default suite leaves it out.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stream_svm.model.storage.forms import FORMAT
from tests.support import streams
from tests.support.daemon import Process, cli
from tests.support.kafka import eventually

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
