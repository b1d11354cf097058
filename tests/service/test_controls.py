"""Pausing, forgetting and changing a model that is in service."""

import json
import random

import pytest
from click.testing import CliRunner

from stream_svm import StreamSVM
from stream_svm.admin.rollback import history
from stream_svm.cli import main
from stream_svm.errors import Fatal
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.state.names import Names
from tests.faults.audit import audit, shard_states
from tests.support import streams
from tests.support.kafka import read_topic
from tests.support.offline import replayed
from tests.support.topics import dead_letters, published, send

WAIT = LabelWait(wait_ms=3_600_000)
PROBES = [streams.unlabelled(example) for example in streams.examples(20, seed=9)]


@pytest.fixture
def model(cluster):
    """Runs `stream-svm model ...` on this test's model, and returns what it printed."""

    def command(*arguments):
        result = CliRunner().invoke(main, ["model", *map(str, arguments), *cluster])
        assert result.exit_code == 0, result.output or result.exception
        return result.stdout

    return command


def scores(log, name, probes=PROBES):
    """By each shard's committed model."""
    runs = [replayed(probes, model=state.model) for state in shard_states(log, name)]
    return [[prediction["score"] for prediction in run.predictions] for run in runs]


def archived(daemon, log, name, step):
    daemon.ready().until(lambda: any(archive.step == step for archive in history(log, Names(name))))


def test_a_pause_reaches_every_shard_and_survives_a_restart(log, name, run, model):
    log.create_topic(name, 2, {})
    send(log, name, streams.examples(300))
    daemon = run(name, shards=2).wait_for("model_step", 600)
    assert "paused" in model("pause")
    before = scores(log, name)

    flipped = [e | {"label": 1 - e["label"]} for e in streams.examples(400, first_id=300)]
    send(log, name, flipped[:200])
    daemon.wait_for("examples_total", 500).stop()
    send(log, name, flipped[200:])
    daemon = run(name, shards=2).wait_for("examples_total", 200)
    assert daemon.metric("zero_one_loss_total") > 150
    assert (daemon.metric("learning_paused"), daemon.metric("model_step")) == (2, 600)
    assert scores(log, name) == before and json.loads(model("show", "--json"))["paused"]

    daemon.stop()
    assert "next start" in model("pause") + model("resume")
    send(log, name, streams.examples(10, first_id=700))
    assert run(name, shards=2).wait_for("model_step", 620).metric("learning_paused") == 0
    assert len(published(log, name)) == 710


def tenants(count, first_id=0):
    """Examples of three tenants, one of which means the opposite by its labels."""
    rng = random.Random(first_id)
    for example in streams.examples(count, seed=first_id, first_id=first_id):
        example["features"]["tenant"] = tenant = rng.choice(["acme-ltd", "beta", "gamma"])
        yield example | {"label": example["label"] ^ (tenant == "acme-ltd")}


def as_tenant(tenant):
    return [probe | {"features": probe["features"] | {"tenant": tenant}} for probe in PROBES]


@pytest.mark.parametrize("shards", [1, 2])
def test_a_forgotten_tenant_is_a_stranger_even_after_a_rollback(
    shards, log, name, run, model, tmp_path
):
    log.create_topic(name, 2, {})
    waiting = list(tenants(60, first_id=600))
    send(log, name, [*tenants(600), *map(streams.unlabelled, waiting)])
    options = ModelOptions(per=("tenant",))
    daemon = run(name, shards=shards, options=options, label_wait=WAIT, history_interval=0.2)
    archived(daemon.wait_for("model_step", 600 * shards), log, name, 600)
    daemon.wait_for("pending_labels", 60)
    others, stranger = (scores(log, name, as_tenant(tenant)) for tenant in ("beta", "new"))
    assert scores(log, name, as_tenant("acme-ltd")) != stranger

    model("forget", "tenant=acme-ltd")
    assert scores(log, name, as_tenant("acme-ltd")) == stranger
    assert scores(log, name, as_tenant("beta")) == others
    kept = [example for example in waiting if example["features"]["tenant"] != "acme-ltd"]
    send(log, name, map(streams.label_of, waiting))
    daemon.wait_for("examples_total", 600 + len(kept)).wait_for(
        "model_step", shards * (600 + len(kept))
    )
    assert daemon.metric("pending_labels") == 0

    model("rollback", "--to-step", 600)
    assert scores(log, name, as_tenant("acme-ltd")) == scores(log, name, as_tenant("new"))
    model("export", "--to", tmp_path / "model.json")
    assert b"acme" not in StreamSVM.load(tmp_path / "model.json")._model.snapshot()
    assert not [r for r in read_topic(log, f"{name}.history") if r.partition == 1]


def test_a_value_is_forgotten_in_a_file(tmp_path):
    svm, path = StreamSVM(per="tenant", classes=[0, 1]), tmp_path / "model.json"
    for example in tenants(300):
        svm.learn_one(example["features"], example["label"])
    svm.save(path)
    result = CliRunner().invoke(main, ["model", "forget", "tenant=acme-ltd", str(path)])
    assert result.exit_code == 0, result.output
    known, stranger = (as_tenant(tenant)[0]["features"] for tenant in ("acme-ltd", "new"))
    assert svm.score_one(known) != StreamSVM.load(path).score_one(known) == svm.score_one(stranger)
    assert StreamSVM.load(path).predict_one(known) in (0, 1)
    assert CliRunner().invoke(main, ["model", "forget", "acme-ltd", str(path)]).exit_code == 2


def test_a_rollback_frees_the_slots_of_junk_classes(log, name, events, run, model):
    config = {"options": ModelOptions(multiclass=True), "label_wait": WAIT, "history_interval": 0.2}
    send(log, events, streams.examples(100, classes="abc"))
    daemon = run(events, **config)
    archived(daemon, log, name, 100)
    junk = [e | {"label": f"junk{n}"} for n, e in enumerate(streams.examples(97, first_id=100))]
    early, late = streams.examples(2, first_id=200)
    send(log, events, [*junk, {"id": early["id"], "label": "junk5"}, streams.unlabelled(late)])
    daemon.wait_for("pending_labels", 1)

    model("rollback", "--to-step", 100)
    send(log, events, [streams.unlabelled(early), {"id": late["id"], "label": "d"}])
    daemon.wait_for("examples_total", 198)
    assert sorted(json.loads(model("show", "--json"))["classes"]) == ["a", "b", "c", "d"]
    assert (daemon.metric("model_step"), dead_letters(log, name)) == (101, [])


def test_features_change_across_a_restart(log, name, events, run, model):
    def users(stream):
        for n, example in enumerate(stream):
            example["features"] |= {"user": f"u{n % 50}", "noise": n % 7}
            yield example

    stream = list(users(streams.examples(4000)))
    messages = list(streams.delayed(stream, 100))
    send(log, events, messages[:3900])
    daemon = run(events, label_wait=WAIT, history_interval=0.2)
    archived(daemon, log, name, 1900)
    daemon.stop()

    send(log, events, messages[3900:])
    options = ModelOptions(ignore=("noise",), text=("note",), entity=("user",))
    with pytest.raises(Fatal, match="--accept-changes"):
        run(events, label_wait=WAIT, options=options).ready()
    daemon = run(events, label_wait=WAIT, options=options, accept_changes=True)
    daemon.wait_for("model_step", 4000)
    assert audit(log, name, [events])["learned"] == 4000
    labels, predictions = {e["id"]: e["label"] for e in stream}, published(log, name)
    before, after = (streams.losses(predictions[at : at + 500], labels)[1] for at in (1500, 2000))
    assert after <= before + 15

    assert "step 1900" in model("rollback", "--to-step", 1900)
    (state,) = shard_states(log, name)
    assert (state.model.step, state.model.options) == (1900, options)
