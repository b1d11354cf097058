"""kill -9 at random moments under load. `KILLS=20 pytest` sets the count for every case."""

import os
import random
import time
from functools import partial

import pytest

from stream_svm.log import CLIENTS
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from tests.faults import caches
from tests.faults.audit import audit
from tests.support import streams
from tests.support.daemon import cli
from tests.support.feeder import Feeder
from tests.support.kafka import eventually
from tests.support.topics import published, send

ENDLESS = 10**9


def kill_repeatedly(start, arguments, kills):
    """Kills each daemon while it is at work. The next is already on its way, as a standby."""
    rng, successor = random.Random(0), start(*arguments)
    for _ in range(int(os.environ.get("KILLS", kills))):
        daemon = successor
        daemon.wait_for("predictions_total", 1)
        successor = start(*arguments)
        time.sleep(rng.uniform(0, 0.8))
        daemon.kill()
    return successor


def assert_equal_to_replay(log, name, messages, options, tmp_path):
    file, out = streams.write_jsonl(tmp_path / "in.jsonl", messages), tmp_path / "out.jsonl"
    cli("replay", file, *options, "--predictions", out)
    expected = streams.read_jsonl(out)
    assert [{key: p[key] for key in expected[0]} for p in published(log, name)] == expected


@pytest.mark.parametrize(
    ("options", "classes", "kills"),
    [
        (["--text", "note", "--multiclass"], ["low", "mid", "high"], 3),
        (["--lambda", "0.001"], None, 2),
    ],
    ids=["text-multiclass", "pegasos"],
)
def test_scores_equal_replays(options, classes, kills, log, name, events, start, tmp_path):
    with Feeder(log, [events], streams.examples(ENDLESS, classes=classes), each=10) as feeder:
        last = kill_repeatedly(
            start, ["--input", events, "--client", "librdkafka", *options], kills
        )
    last.wait_for("model_step", len(feeder.sent))
    assert_equal_to_replay(log, name, feeder.sent, options, tmp_path)


@pytest.mark.parametrize("client", CLIENTS)
def test_scores_equal_replays_with_revised_labels_and_rows_on_disk(
    client, log, name, events, start, tmp_path
):
    options = ["--text", "note", "--time-field", "at", "--label-wait", "5m", "--on-timeout", "0"]
    options += ["--entity", "country", "--flag-rate", "5%"]
    arguments = ["--input", events, "--client", client, "--state-dir", tmp_path / "state", *options]
    with Feeder(log, [events], streams.disputed(streams.examples(ENDLESS)), each=20) as feeder:
        last = kill_repeatedly(partial(start, module=caches.__name__), arguments, 2)
        for outcome in "revised", "withdrawn":
            last.wait_for("late_labels_total", 1, outcome=outcome)
        eventually(lambda: caches.tables(tmp_path / "state"), 60)
    last.wait_for("model_step", sum("features" in message for message in feeder.sent))
    assert_equal_to_replay(log, name, feeder.sent, options, tmp_path)


def test_scores_equal_replays_with_a_snapshot_of_many_chunks(log, name, events, start, tmp_path):
    def tagged(stream, rng):
        for example in stream:
            example["features"]["tags"] = [f"t{rng.randrange(150_000)}" for _ in range(100)]
            yield example

    stream = tagged(streams.examples(ENDLESS), random.Random(1))
    first = [next(stream) for _ in range(3000)]
    send(log, events, first)
    with Feeder(log, [events], stream, each=10) as feeder:
        last = kill_repeatedly(start, ["--input", events], 2)
    last.wait_for("model_step", len(first) + len(feeder.sent))
    assert len(read_state(log, Names(name)).model.snapshot()) > 10_000_000
    assert_equal_to_replay(log, name, first + feeder.sent, [], tmp_path)


def test_late_labels_on_another_topic_are_each_learned_once(log, name, events, start):
    inputs = [events, f"{name}-labels"]
    log.create_topic(inputs[1], 1, {})
    arguments = ["--input", inputs[0], "--input", inputs[1], "--label-wait", "1h"]
    with Feeder(log, inputs, streams.delayed(streams.examples(ENDLESS), 500), each=30) as feeder:
        last = kill_repeatedly(start, arguments, 2)
    labels = {m["id"]: m["label"] for m in feeder.sent if "label" in m}
    last.wait_for("model_step", len(labels))
    last.wait_for("pending_labels", len(feeder.sent) - 2 * len(labels))

    assert audit(log, name, inputs)["learned"] == len(labels) > 0
    hinge, errors = streams.losses([p for p in published(log, name) if p["id"] in labels], labels)
    mean_hinge = last.metric("running_hinge_loss", window="all")
    assert mean_hinge == pytest.approx(hinge / len(labels), abs=1e-9)
    assert last.metric("running_zero_one_loss", window="all") == errors / len(labels)
