"""`run --promote`, on the in-memory log. tests/faults/promotion.py has real Kafka."""

import pytest

from stream_svm.admin import rollback
from stream_svm.admin.reshard import reshard
from stream_svm.errors import Fatal, Unavailable
from stream_svm.log.interface import Partition
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.service.recovery import promotion
from stream_svm.state.names import Names
from tests.faults.audit import audit, shard_states
from tests.support import streams
from tests.support.challengers import Arena
from tests.support.topics import send

WAIT = LabelWait(wait_ms=3_600_000)
NEW = {"options": ModelOptions(text=("note",))}
PROMOTE = NEW | {"promote": "next"}
STREAM = list(streams.delayed(streams.examples(600), 100))
PARTS = [[*STREAM[at : at + 300], b"not JSON"] for at in range(0, 1200, 300)]


def ids(*parts):
    return {m["id"] for part in parts for m in part[:-1] if "features" in m}


def forked(**config):
    """Both models have read the first two parts, the challenger with other options."""
    arena = Arena(label_wait=WAIT, **config)
    arena.run("champion", PARTS[0])
    arena.fork()
    arena.run("champion", PARTS[1])
    arena.run("next", **NEW, accept_changes=True)
    return arena


def as_the_challenger(arena):
    """The ids of the last two parts for which the champion's topic has what the challenger says."""
    arena.run("next", **NEW)
    own, other = arena.answers("champion"), arena.answers("next")
    return {id for id in ids(*PARTS[2:]) if own[id] == other[id]}


@pytest.mark.parametrize("further", ["champion", "next", None], ids=["behind", "ahead", "level"])
def test_each_record_is_answered_once_and_by_the_challenger_from_then_on(further):
    arena = forked()
    if further:
        arena.run(further, PARTS[2], **NEW if further == "next" else {})
    with arena.running("champion", **PROMOTE) as daemon:
        arena.catch_up(daemon)
        arena.send(PARTS[3] if further else PARTS[2] + PARTS[3])
        arena.catch_up(daemon)
    later = ids(PARTS[3]) if further else ids(*PARTS[2:])
    assert as_the_challenger(arena) == later
    assert audit(arena.log, "champion", ["events"])["learned"] == 600
    assert daemon.metric("predictions_total") == len(later)
    assert daemon.metric("dead_letters_total") == (1 if further else 2)


def test_a_challenger_that_is_still_running_is_promoted_and_runs_on():
    arena = forked()
    with arena.running("next", **NEW) as challenger:
        arena.send(PARTS[2])
        arena.catch_up(challenger)
        arena.run("champion", **PROMOTE)
        arena.run("champion", PARTS[3], **PROMOTE)
        arena.catch_up(challenger)
        assert challenger.metric("restores_total") == 1
    assert as_the_challenger(arena) == ids(PARTS[3])
    audit(arena.log, "champion", ["events"])


def test_the_option_may_stay_and_the_name_is_not_used_again():
    arena = forked()
    arena.run("champion", **PROMOTE)
    for topic in [topic for topic in arena.log.topics if topic.startswith("next.")]:
        arena.log.delete_topic(topic)
    arena.run("champion", PARTS[2], **PROMOTE)
    with pytest.raises(Fatal, match="promoted a model named 'next' before"):
        arena.fork()
    arena.fork(target="third")
    arena.run("champion", **NEW, promote="third")
    arena.run("champion", PARTS[3], **PROMOTE)
    assert audit(arena.log, "champion", ["events"])["learned"] == 600


def test_the_option_may_stay_in_the_command_that_a_later_fork_is_started_with():
    arena = forked()
    arena.run("champion", **PROMOTE)
    arena.run("champion", PARTS[2], **PROMOTE)
    arena.fork(target="third")
    for topic in [topic for topic in arena.log.topics if topic.startswith("next.")]:
        arena.log.delete_topic(topic)
    arena.run("third", PARTS[3], **PROMOTE)
    arena.run("champion", **PROMOTE)
    own, other = arena.answers("third"), arena.answers("champion")
    assert own == {id: other[id] for id in ids(PARTS[3])}


def test_a_standby_with_the_new_command_waits_and_then_promotes():
    arena = forked()
    with arena.running("champion") as old:
        old.ready()
        with arena.running("champion", **PROMOTE) as new:
            assert new.ready().service.role == "standby"
            arena.send(PARTS[2])
            arena.catch_up(old)
            old.stop()
            arena.send(PARTS[3])
            arena.catch_up(new)
    assert as_the_challenger(arena) == ids(PARTS[3])
    audit(arena.log, "champion", ["events"])


def test_shards_are_promoted_one_at_a_time_and_still_learn_each_example_once():
    arena = forked(partitions=2, shards=2)
    with arena.running("champion") as old:
        old.ready()
        with arena.running("champion", **PROMOTE) as new:
            new.until(lambda: new.metric("owned_shards") == old.metric("owned_shards") == 1)
            arena.send(PARTS[2])
            arena.catch_up(new)
            texts = [state.model.options.text for state in shard_states(arena.log, "champion")]
            assert texts == [(), ("note",)]
            old.stop()
            arena.send(PARTS[3])
            arena.catch_up(new)
            new.wait_for("model_step", 2 * 600)
    assert audit(arena.log, "champion", ["events"])["learned"] == 600


def test_a_promotion_that_fails_before_its_snapshot_is_made_again(monkeypatch):
    arena, copy_rows = forked(), promotion.copy_rows

    def fail_once(*arguments):
        monkeypatch.undo()
        copy_rows(*arguments)
        raise Unavailable("killed")

    arena.run("next", PARTS[2], **NEW)
    monkeypatch.setattr(promotion, "copy_rows", fail_once)
    assert arena.run("champion", **PROMOTE).metric("retries_total") == 1
    arena.run("champion", PARTS[3], **PROMOTE)
    assert as_the_challenger(arena) == ids(PARTS[3])
    audit(arena.log, "champion", ["events"])


def test_what_was_published_is_remembered_through_a_restart_and_a_reshard(monkeypatch):
    arena = forked(partitions=2)
    arena.run("champion", PARTS[2])
    with monkeypatch.context() as patch:
        patch.setattr(promotion.Shard, "work", lambda *_: False)
        with arena.running("champion", **PROMOTE) as daemon:
            daemon.ready()
    reshard(arena.log, Names("champion"), 2)
    with arena.running("champion", **PROMOTE, shards=2) as daemon:
        arena.send(PARTS[3])
        arena.catch_up(daemon)
        daemon.wait_for("model_step", 2 * 600)
    audit(arena.log, "champion", ["events"])


def test_a_challenger_may_have_a_label_topic_that_the_champion_lacks():
    arena, stream = Arena(label_wait=WAIT), list(streams.examples(200))
    arena.log.create_topic("labels", 1, {})
    arena.run("champion", map(streams.unlabelled, stream[:100]))
    arena.fork()
    send(arena.log, "labels", map(streams.label_of, stream))
    arena.run("next", map(streams.unlabelled, stream[100:]), ["events", "labels"])
    arena.run("champion", [], ["events", "labels"], promote="next")
    assert audit(arena.log, "champion", ["events", "labels"])["learned"] == 200


def other_topics(arena):
    arena.log.create_topic("others", 1, {})
    arena.run("next", [], ["others"], **NEW)


def unread_input_deleted(arena):
    arena.run("champion", PARTS[2])
    arena.log.trim(Partition("events", 0), arena.log.span(Partition("events", 0)).end)


@pytest.mark.parametrize(
    ("prepare", "command", "message"),
    [
        (other_topics, {}, "It reads others, and this command reads events"),
        (lambda arena: reshard(arena.log, Names("next"), 2), {}, "2 shard.*--name next --shards 1"),
        (unread_input_deleted, {}, "deleted unread.*--accept-gap"),
        (None, {"options": ModelOptions()}, "made with --text note.*--accept-changes"),
        (None, {"label_wait": None}, "--label-wait is off"),
        (None, {"promote": "nobody"}, "no model named 'nobody'"),
    ],
    ids=["topics", "shards", "gap", "options", "wait", "missing"],
)
def test_a_refusal_names_its_cause_and_leaves_the_champion(prepare, command, message):
    arena = forked()
    if prepare:
        prepare(arena)
    (before,) = shard_states(arena.log, "champion")
    with pytest.raises(Fatal, match=f"cannot be promoted: .*{message}"):
        arena.run("champion", **PROMOTE | command)
    assert shard_states(arena.log, "champion")[0].head == before.head


def test_a_standby_refuses_at_once_and_the_champion_runs_on():
    arena = forked()
    with arena.running("champion") as old:
        old.ready()
        refusal = pytest.raises(Fatal, match="cannot be promoted")
        with refusal, arena.running("champion", promote="next") as new:
            new.until(lambda: False)
        assert old.metric("restores_total") == 1


def test_a_challenger_with_shards_must_be_stopped():
    arena = forked(partitions=2, shards=2)
    with arena.running("next", **NEW) as challenger:
        challenger.ready()
        with pytest.raises(Fatal, match="still running"):
            arena.run("champion", **PROMOTE)


def test_there_must_be_a_model_to_replace():
    with pytest.raises(Fatal, match="no model named 'typo' for --promote to replace"):
        forked().run("typo", **PROMOTE)


def test_a_model_that_is_no_fork_can_be_promoted_and_the_old_one_is_not_rolled_back_to():
    arena, names, pegasos = Arena(label_wait=WAIT), Names("champion"), ModelOptions(lam=0.001)
    arena.run("champion", PARTS[0])
    old = next(rollback.history(arena.log, names))
    arena.run("next", PARTS[1], options=pegasos)
    arena.run("champion", PARTS[2] + PARTS[3], options=pegasos, promote="next")
    assert audit(arena.log, "champion", ["events"])["learned"] == 600
    with pytest.raises(Fatal, match="a promotion has replaced"):
        rollback.request_rollback(arena.log, names, old)
