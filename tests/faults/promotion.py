"""`make promotion`: a challenger's life on real Kafka, with kill -9 during its promotion."""

import json
from contextlib import ExitStack

import numpy as np
import pytest

from stream_svm.options import LabelWait, ModelOptions
from tests.faults.audit import audit, shard_states
from tests.support import streams
from tests.support.daemon import cli
from tests.support.feeder import Feeder
from tests.support.kafka import eventually
from tests.support.threaded import Threaded
from tests.support.topics import published

WAIT = LabelWait(wait_ms=3_600_000)
OLD, NEW = ModelOptions(ignore=("x",)), ModelOptions(threshold=0.5)


def kill_at(line, daemons):
    """Kills the first of the daemons to log that line, and returns the others."""
    victim = eventually(lambda: next((d for d in daemons if line in d.logs), None), 120)
    victim.kill()
    return [daemon for daemon in daemons if daemon is not victim]


@pytest.mark.parametrize("client", ["librdkafka", "kafka-python"])
@pytest.mark.parametrize("shards", [1, 2])
def test_promotion_under_load(shards, client, log, name, cluster, start, tmp_path):
    """One shard on one partition is deterministic, and its challenger may run throughout."""
    inputs, other = [f"{name}-events", f"{name}-labels"][:shards], f"{name}-next"
    for topic in inputs:
        log.create_topic(topic, shards, {})
    config = {"shards": shards, "label_wait": WAIT}
    common = ["--client", client, "--state-dir", tmp_path]
    command = [*common, *(f"--input={topic}" for topic in inputs), "--shards", shards]
    command += ["--label-wait", "1h", "--threshold", "0.5", "--promote", other]

    def run(name, options):
        daemon = Threaded(log, name, inputs, options=options, accept_changes=True, **config)
        stack.callback(daemon.stop)
        return daemon

    with ExitStack() as stack:
        with Feeder(log, inputs, streams.delayed(streams.examples(10**9), 200), each=10) as feeder:
            champion = run(name, OLD).wait_for("examples_total", 100)
            cli("model", "fork", *cluster, *common, "--to", other)
            challenger = run(other, NEW).wait_for("examples_total", 1000)
            found = cli("model", "compare", *cluster, *common[:2], "--with", other, "--json")
            assert json.loads(found.stdout)["better"] == other
            if shards > 1:
                challenger.stop()
            daemons = [start(*command) for _ in range(3)]
            eventually(lambda: any("Standing by" in daemon.logs for daemon in daemons), 120)
            champion.stop()
            daemons = kill_at("is copying", daemons)
            (last,) = kill_at("has become", daemons)
            last.wait_for("owned_shards", shards)
            last.wait_for("predictions_total", last.metric("predictions_total") + 300)
        labels = sum("label" in message for message in feeder.sent)
        examples = len(feeder.sent) - labels
        last.wait_for("model_step", shards * labels)
        eventually(lambda: len(published(log, name)) >= examples)
        assert audit(log, name, inputs)["learned"] == labels
        assert sum(len(state.waiting) for state in shard_states(log, name)) == examples - labels
        (run(other, NEW) if shards > 1 else challenger).wait_for("model_step", shards * labels)
        eventually(lambda: f"e{examples - 1}" in {p["id"] for p in published(log, other)})

    theirs = {p["id"]: p["score"] for p in published(log, other)}
    ours = [p for p in published(log, name) if p["id"] in theirs]
    for partition in range(shards):
        own = sorted((p for p in ours if p["partition"] == partition), key=lambda p: p["offset"])
        promoted = np.array(["flagged" in p for p in own])
        gaps = np.array([abs(p["score"] - theirs[p["id"]]) for p in own])
        assert list(promoted) == sorted(promoted) and 100 < promoted.sum() < len(own)
        # Shards merge when they commit, so two runs of theirs are close and not equal.
        assert gaps[promoted].mean() <= (gaps[~promoted].mean() / 3 if shards > 1 else 0)
