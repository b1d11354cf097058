"""`model fork`, on the in-memory log."""

import pytest

from stream_svm.errors import Fatal, Fenced, Unavailable
from stream_svm.join import store
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryWriter
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.service.recovery import dealing
from stream_svm.service.shard import trimmer, writer
from tests.faults.audit import shard_states
from tests.support import streams
from tests.support.challengers import Arena
from tests.support.feeder import Feeder

WAIT = LabelWait(wait_ms=3_600_000)
STREAM = list(streams.delayed(streams.examples(900), 200))


@pytest.mark.parametrize(
    "config",
    [
        {"label_wait": WAIT},
        {
            "label_wait": LabelWait(wait_ms=3_600_000, on_timeout="0"),
            "options": ModelOptions(entity=("country",), flag_rate=0.1),
        },
    ],
    ids=["late-labels", "assumed-labels-entities-flags"],
)
def test_the_same_options_give_the_same_predictions_bit_for_bit(config):
    arena = Arena(**config)
    arena.run("champion", STREAM[:700])
    with arena.running("champion") as champion:
        champion.ready()
        arena.fork()
        arena.send(STREAM[700:])
        arena.catch_up(champion)
    arena.run("next")

    old, new = arena.answers("champion"), arena.answers("next")
    assert new == {m["id"]: old[m["id"]] for m in STREAM[700:] if "features" in m}
    (first,), (second,) = shard_states(arena.log, "champion"), shard_states(arena.log, "next")
    assert first.model.report() == second.model.report()


def test_rows_go_through_the_disk_and_many_transactions_and_leave_no_files(monkeypatch, tmp_path):
    arena = Arena(label_wait=WAIT)
    stream = list(streams.examples(9000))
    arena.run("champion", map(streams.unlabelled, stream))
    spills, spill = [], store.Store.spill
    monkeypatch.setattr(store, "SEGMENT_BYTES", 100_000)
    monkeypatch.setattr(store.Store, "spill", lambda self: spills.append(spill(self)))
    monkeypatch.setattr(dealing, "_BYTES_PER_TRANSACTION", 100_000)
    arena.fork(state_dir=tmp_path)
    assert spills
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]
    challenger = arena.run("next", map(streams.label_of, stream))
    assert challenger.metric("late_labels_total", outcome="joined") == 9000


def test_a_fork_of_busy_shards_learns_every_example_once(monkeypatch):
    monkeypatch.setattr(writer, "SMALLEST_SNAPSHOT_GAP", 0)
    monkeypatch.setattr(writer, "ASK_SECONDS", 0.05)
    monkeypatch.setattr(trimmer, "_TRIM_SECONDS", 0.05)
    arena, names = Arena(partitions=3, shards=3, label_wait=WAIT), ["a", "b", "c"]
    stream = streams.delayed(streams.examples(10**9), 50)
    feeder = Feeder(arena.log, ["events"], stream, each=20)
    with arena.running("champion", commit_interval=0.03) as champion, feeder:
        champion.wait_for("examples_total", 50)
        for name in names:
            arena.fork(target=name)
    labels = sum("label" in message for message in feeder.sent)
    for name in names:
        with arena.running(name) as daemon:
            arena.catch_up(daemon)
            daemon.wait_for("model_step", 3 * labels)
        assert [state.model.step for state in shard_states(arena.log, name)] == [labels] * 3


@pytest.mark.parametrize("topic", ["next.waiting", "next.state"])
def test_an_interrupted_fork_leaves_no_model_and_can_be_run_again(topic, monkeypatch):
    arena, end = Arena(label_wait=WAIT), MemoryWriter.end
    arena.run("champion", STREAM[:700])

    def die(self, commit):
        """Once some rows are written, in the transaction that writes to the topic."""
        log, written = self.log, self.transaction.written
        rows = log.topic("next.waiting") and log.span(Partition("next.waiting", 0)).end
        if commit and rows and log.partition(Partition(topic, 0)) in written:
            raise Unavailable("killed")
        end(self, commit)

    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="killed"):
        patch.setattr(MemoryWriter, "end", die)
        arena.fork()
    with pytest.raises(Fatal, match="holds no model"):
        arena.fork("next", "another")
    arena.run("champion", STREAM[700:900])
    arena.fork()
    arena.run("champion", STREAM[900:])
    arena.run("next")
    assert arena.answers("next").items() < arena.answers("champion").items()
    assert shard_states(arena.log, "next")[0].model.step == 900


@pytest.mark.parametrize("target", ["champion", "next"])
def test_a_fork_neither_overwrites_nor_fences_a_model(target):
    arena = Arena()
    arena.run("champion", streams.examples(50))
    with arena.running(target) as daemon:
        arena.catch_up(daemon)
        before = arena.log.writers[f"{target}-0"]
        with pytest.raises(Fatal, match=f"already a model named '{target}'"):
            arena.fork(target=target)
        assert arena.log.writers[f"{target}-0"] is before


@pytest.mark.parametrize(("call", "error"), [("writer", Fatal), ("reader", Fenced)])
def test_a_model_that_is_created_during_the_fork_stands(call, error, monkeypatch):
    arena = Arena()
    arena.run("champion", streams.examples(50))
    original = getattr(arena.log, call)

    def rival_first(*arguments):
        claimed = "next-0" in arena.log.writers and Partition("champion.state", 0) in arguments[0]
        if claimed if call == "reader" else arguments == ("next-0",):
            monkeypatch.undo()
            arena.run("next", start_latest=True)
        return original(*arguments)

    monkeypatch.setattr(arena.log, call, rival_first)
    with pytest.raises(error):
        arena.fork()
    assert shard_states(arena.log, "next")[0].model.step == 0


def test_a_missing_model_is_named_and_no_topic_is_made():
    arena = Arena()
    with pytest.raises(Fatal, match="no model named 'champion'"):
        arena.fork()
    assert list(arena.log.topics) == ["events"]
