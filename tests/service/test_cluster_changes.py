"""Elections and upgrades under a model's feet, on the in-memory log."""

from contextlib import closing

import pytest

from stream_svm.admin import rollback
from stream_svm.admin.reshard import reshard
from stream_svm.errors import Fatal
from stream_svm.log.interface import NO_TOPIC_ID, Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.model import Model
from stream_svm.service.config import Config
from stream_svm.service.shard.inputs import Inputs
from stream_svm.service.topics import prepare_state_topics
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from stream_svm.state.shard_state import Position
from tests.faults.audit import audit
from tests.support import streams
from tests.support.topics import batch, published, send

STREAM = list(streams.examples(600))


@pytest.fixture
def log():
    return MemoryLog()


def elect(log, topic, kept, messages):
    """A new leader has the first `kept` offsets, and takes the messages before anyone can fetch."""
    with log.changed:
        log.partition(Partition(topic, 0)).elect(kept)
        send(log, topic, messages)


def ids(messages):
    return [message["id"] for message in messages]


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize(("kept", "written"), [(100, 300), (0, 250), (199, 2), (100, 50)])
def test_an_input_that_was_truncated_and_grew_again_is_a_gap(
    running, kept, written, log, name, events, run
):
    send(log, events, STREAM[:200])
    daemon = run(events).wait_for("examples_total", 200)
    if not running:
        daemon.stop()
    elect(log, events, kept, STREAM[200 : 200 + written])
    with pytest.raises(Fatal, match=rf"offset 200.* truncated.* offset {kept}\..*--accept-gap"):
        (daemon if running else run(events)).wait_for("examples_total", 201)

    run(events, accept_gap=True).wait_for("examples_total", written).stop()
    assert ids(published(log, name)) == ids(STREAM[: 200 + written])
    assert run(events).ready().metric("model_step") == 200 + written


def test_a_truncation_is_found_among_markers_and_after_a_reshard(log, name, events, run):
    send(log, events, STREAM[:100])
    run(events).wait_for("examples_total", 100).stop()
    reshard(log, Names(name), 2)
    elect(log, events, 80, STREAM[100:102])
    with closing(log.writer("upstream")) as upstream:
        for _ in range(30):
            upstream.append(events, 0, None, b"aborted", (), None)
        upstream.end(commit=False)
    with pytest.raises(Fatal, match="other records from offset 80"):
        run(events, shards=2).ready()


def test_clean_elections_are_no_gap(log, name, events, run):
    stored = log.partition(Partition(events, 0))
    daemon = run(events)
    with closing(log.writer("upstream")) as upstream:
        for done in range(10, 50, 10):
            for value in batch(events, STREAM[done - 10 : done]).values:
                upstream.append(events, 0, None, value, (), None)
            stored.elect(stored.end)  # The commit marker is in a later epoch than its records.
            upstream.end(commit=True)
            daemon.wait_for("examples_total", done)
    assert daemon.metric("retries_total") == 0
    daemon.stop()
    log.trim(Partition(events, 0), stored.end - 1)
    send(log, events, STREAM[40:50])
    run(events).wait_for("examples_total", 10)
    assert ids(published(log, name)) == ids(STREAM[:50])


def test_the_epoch_to_store_is_of_the_last_record_handed_on(log, name, events):
    send(log, events, STREAM[:3])
    elect(log, events, 3, STREAM[3:6])
    config = Config(names=Names(name), inputs=(events,), output="out")
    inputs = Inputs(log, config, Model(config.options), {events: Position("id", {0: 0})})
    assert inputs.poll().length == 6
    partition = Partition(events, 0)
    found = [inputs.leader_epochs.before({partition: at}).get(partition) for at in (0, 3, 4)]
    assert found == [None, 0, 1]


def give_ids(log, spell):
    with log.changed:
        log.topics |= {name: t._replace(id=spell(name)) for name, t in log.topics.items()}


def test_an_upgrade_that_brings_topic_ids_changes_nothing(log, name, events, run):
    log.grow_topic(events, 2)
    prepare_state_topics(log, Names(name), 2, waits=False)
    give_ids(log, lambda _: NO_TOPIC_ID)
    send(log, events, STREAM[:200])
    run(events, shards=2).wait_for("examples_total", 200).stop()
    archives = list(rollback.history(log, Names(name)))

    for sent, spell in [(200, str.upper), (400, lambda _: NO_TOPIC_ID)]:
        give_ids(log, spell)
        assert archives[-1] in rollback.history(log, Names(name))
        send(log, events, STREAM[sent : sent + 200])
        daemon = run(events, shards=2).wait_for("model_step", 2 * (sent + 200))
        daemon.stop()
    assert audit(log, name, [events])["learned"] == 600
    assert read_state(log, Names(name)).head.inputs[events].topic_id == events.upper()


def test_without_topic_ids_a_new_model_ignores_an_old_models_rollback(log, name, events, run):
    send(log, events, STREAM[:100])
    run(events).wait_for("examples_total", 100).stop()
    archive = list(rollback.history(log, Names(name)))[-1]
    archive.lineage = NO_TOPIC_ID
    rollback.request_rollback(log, Names(name), archive)
    log.delete_topic(f"{name}.state")
    assert run(events).wait_for("examples_total", 100).metric("rollbacks_total") == 0
