"""`model history` and `model rollback` beside a running daemon."""

import json
from itertools import chain

import pytest

from stream_svm.admin.rollback import choose, history
from stream_svm.errors import Fatal
from stream_svm.state.archive import Archive
from stream_svm.state.names import Names
from tests.faults.audit import audit
from tests.support import streams
from tests.support.daemon import cli
from tests.support.feeder import Feeder
from tests.support.topics import published, send

PROBES = [streams.unlabelled(example) for example in streams.examples(40, seed=9)]


@pytest.mark.parametrize("shards", [1, 2])
def test_flipped_labels_are_undone_under_load(shards, log, name, cluster, run):
    log.create_topic(name, 2, {})
    daemon = run(name, shards=shards, history_interval=0.2, history_keep=100).ready()

    def probe(tag):
        send(log, name, [p | {"id": f"{tag}-{p['id']}"} for p in PROBES])

        def answers():
            found = {p["id"]: p["score"] for p in published(log, name) if p["id"].startswith(tag)}
            return len(found) == len(PROBES) and [found[f"{tag}-{p['id']}"] for p in PROBES]

        return daemon.until(answers)

    send(log, name, streams.examples(1000))
    daemon.until(lambda: any(archive.step == 1000 for archive in history(log, Names(name))))
    values = [streams.encode(p) for p in PROBES]
    good = [answer["score"] for answer in daemon.service.predict(values, False)]

    flipped = (e | {"label": 1 - e["label"]} for e in streams.examples(3000, first_id=1000))
    load = map(streams.unlabelled, streams.examples(10**9, first_id=4000))
    with Feeder(log, [name], chain(flipped, load), each=50) as feeder:
        daemon.wait_for("examples_total", 4000)
        assert sum(a * b < 0 for a, b in zip(good, probe("bad"), strict=True)) > 25
        listed = json.loads(cli("model", "history", *cluster, "--json").stdout)
        assert [entry["zero_one_loss"] < 0.2 for entry in listed if entry["step"] == 1000] == [True]
        assert "step 1000" in cli("model", "rollback", *cluster, "--to-step", 1000).stdout
        assert probe("again") == good

    daemon.wait_for("predictions_total", 1000 + 2 * len(PROBES) + len(feeder.sent))
    assert audit(log, name, [name], rolled_back=True)["learned"] == 4000
    assert (daemon.metric("rollbacks_total"), daemon.metric("restores_total")) == (shards, shards)
    assert daemon.metric("model_step") == 1000 * shards


def test_a_stopped_model_rolls_back_at_its_next_start_and_only_once(
    log, name, events, cluster, run
):
    send(log, events, streams.examples(10))
    run(events, start_latest=True).wait_for("commit_duration_seconds_count", 1).stop()
    send(log, events, streams.examples(50))
    run(events).wait_for("model_step", 50).stop()
    assert "next start" in cli("model", "rollback", *cluster, "--to-step", 0).stdout
    send(log, events, streams.examples(5))
    run(events, commit_interval=2).wait_for("examples_total", 5).stop()
    assert [p["step"] for p in published(log, name)[-5:]] == [0, 1, 2, 3, 4]
    daemon = run(events).wait_for("commit_duration_seconds_count", 1)
    assert (daemon.metric("model_step"), daemon.metric("rollbacks_total")) == (5, 0)


def test_a_step_picks_its_own_archive_or_else_the_newest_before_it():
    steps = [10, 50, 90, 50, 70]  # The fourth follows a rollback.
    archives = [Archive("", time, step, 0, 0, b"") for time, step in enumerate(steps)]
    assert [choose(archives, step).time for step in (10, 50, 60, 90, 95)] == [0, 3, 3, 2, 4]
    with pytest.raises(Fatal, match="model history"):
        choose(archives, 9)
