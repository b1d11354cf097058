"""Snapshots and archives that take several commits, and an entity table that is too small."""

import pytest

from stream_svm.admin.rollback import history
from stream_svm.log.memory import MemoryLog
from stream_svm.options import ModelOptions
from stream_svm.service.shard import instalments, trimmer, writer
from stream_svm.state import frames
from stream_svm.state.follower import Follower
from stream_svm.state.frames import Ending, Kind, decode_chunk
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from tests.support.kafka import read_topic
from tests.support.topics import send

DAY = 86_400_000


@pytest.fixture
def log():
    return MemoryLog()


def payments(ids, cards=10**9):
    return [{"id": n, "features": {"card": n % cards, "x": n % 7}, "label": n % 2} for n in ids]


def test_predictions_commit_between_the_instalments_of_a_snapshot_or_an_archive(
    log, name, events, run, monkeypatch
):
    monkeypatch.setattr(frames, "CHUNK_BYTES", 4000)
    monkeypatch.setattr(instalments, "INSTALMENT_BYTES", 1)
    monkeypatch.setattr(writer, "SMALLEST_SNAPSHOT_GAP", 0)
    monkeypatch.setattr(trimmer.Trimmer, "tick", lambda *_: None)
    config = {"options": ModelOptions(entity=("card",)), "commit_interval": 0.002}
    config |= {"history_interval": 0, "history_keep": 1000}
    send(log, events, payments(range(3000)))
    sent = 3000
    for _ in range(4):  # Each stop is likely to cut a snapshot and an archive short.
        daemon = run(events, **config)
        for _ in range(40):
            send(log, events, payments(range(sent, sent := sent + 20)))
            daemon.until(lambda: daemon.metric("model_step") == sent)  # noqa: B023
        daemon.stop()

    records, expected = read_topic(log, f"{name}.state"), read_state(log, Names(name))
    chunks = list(map(decode_chunk, records))
    snapshots = [(i, chunk) for i, chunk in enumerate(chunks) if chunk.kind == Kind.SNAPSHOT]
    starts = {chunk.sequence: i for i, chunk in snapshots if chunk.number == 0}
    ends = {chunk.sequence: i for i, chunk in snapshots if chunk.ending == Ending.FRAME}
    last = max(ends)
    assert len({chunk.sequence for chunk in chunks[starts[last] : ends[last]]}) > 3
    for sequence in ends:
        follower = Follower()
        follower.feed(records[starts[sequence] :])
        assert follower.restored("").model.snapshot() == expected.model.snapshot()
        assert follower.ledger.snapshots[-1] == records[starts[last]].offset

    begun = sum(decode_chunk(r).number == 0 for r in read_topic(log, f"{name}.history"))
    assert begun > len(list(history(log, Names(name)))) == len(expected.head.archives) > 1


@pytest.mark.parametrize(
    ("cards", "gap_ms", "is_said"), [(150, 60_000, True), (100, 60_000, False), (150, DAY, False)]
)
def test_it_says_when_active_values_are_pushed_out(
    cards, gap_ms, is_said, log, events, run, caplog
):
    daemon = run(
        events, options=ModelOptions(entity=("card",), max_entities=100), commit_interval=0.005
    )
    for start in range(0, 1200, 40):
        ids = range(start, start + 40)
        send(log, events, payments(ids, cards), [10**12 + n * gap_ms for n in ids])
        daemon.wait_for("predictions_total", ids.stop)
    assert daemon.metric("advice", topic="entity_limit") == is_said
    said = "--max-entities is pushing out values that were seen only 2h ago"
    assert caplog.text.count("--max-entities is") == caplog.text.count(said) == is_said
