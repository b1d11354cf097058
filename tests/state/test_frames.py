"""The state log's format: what it carries, and what damage it notices."""

from pathlib import Path

import numpy as np
import pytest
import zstandard

from stream_svm.errors import Fatal
from stream_svm.log.interface import Record
from stream_svm.model import Model
from stream_svm.model.entities.table import ENTITY
from stream_svm.model.storage.forms import FORMAT
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.state import frames
from stream_svm.state.follower import Follower
from stream_svm.state.shard_state import Head, ShardState
from tests.support import streams
from tests.support.offline import replayed


@pytest.fixture
def written(monkeypatch):
    """A state, and the frames of its snapshot and of three commits, each in several chunks."""
    monkeypatch.setattr(frames, "CHUNK_BYTES", 300)
    state = ShardState(Head(0, 1), Model(ModelOptions()))
    pipeline = Pipeline(state.model, state.waiting, LabelWait(wait_ms=1))
    messages = list(streams.delayed(streams.examples(60), 10))
    log = [list(state.snapshot())]
    for start in (0, 30, 60):
        replayed(messages[start : start + 30], pipeline=pipeline)
        log.append(list(state.take_delta()))
    return state, log


def restore(log):
    values = [value for frame in log for value in frame]
    follower = Follower()
    follower.feed(Record("s", 0, n, 0, None, v, None) for n, v in enumerate(values))
    return follower.restored("s")


def compressed_size(part):
    """Checks that the part comes back whole."""
    values = list(frames.encode_frame(frames.Kind.DELTA, 1, [part], compress=True))
    chunks = [frames.decode_chunk(Record("s", 0, 0, 0, None, value, None)) for value in values]
    assert {chunk.kind for chunk in chunks} == {frames.Kind.DELTA}
    assert b"".join(chunk.body for chunk in chunks) == part
    return sum(len(value) - 24 for value in values)


@pytest.mark.parametrize("extra", [0, 1, 127])
def test_a_shuffle_shrinks_entities_and_is_left_out_for_text(extra):
    random, entities = np.random.default_rng(0), np.zeros(5000, ENTITY)
    entities["visit"], entities["count"] = np.arange(5000), 1 + random.random((5000, 3))
    records = bytes(extra) + entities.tobytes()
    assert compressed_size(records) < 0.85 * len(zstandard.compress(records, 1))
    text = Path(__file__).read_bytes() + bytes(extra)
    assert compressed_size(text) == len(zstandard.compress(text, 1))


@pytest.mark.parametrize("size", [1, 127, 128, 129])
def test_a_tiny_piece_is_no_larger_for_the_shuffle(size):
    assert compressed_size(bytes(size)) == len(zstandard.compress(bytes(size), 1))


def test_deltas_and_snapshots_both_give_the_state(written):
    state, log = written
    expected = list(state.snapshot())
    assert len(state.waiting) == 10
    for variant in (log, [expected], [log[-1], expected], [*log, expected]):
        assert list(restore(variant).snapshot()) == expected


def flip(value, position):
    return value[:position] + bytes([value[position] ^ 2]) + value[position + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda log: log.pop(2), "commit 3 follows commit 1"),
        (lambda log: log.insert(2, log[2]), "commit 2 follows commit 2"),
        (lambda log: log[2].pop(1), "chunk 1 of a frame is missing"),
        (lambda log: log[2].pop(0), "chunk 0 of a frame is missing"),
        (lambda log: log[3].pop(), "ends inside a commit"),
        (lambda log: log.append([flip(log[1][0], 100)]), "checksum is wrong"),
        (lambda log: log.append([flip(log[1][0], 5)]), f"format {FORMAT + 512}.*Upgrade"),
        (lambda log: log.append([b"hello"]), "did not write this record"),
        (lambda log: log.pop(0), "no whole snapshot"),
    ],
)
def test_damage_is_named(written, damage, message):
    _, log = written
    damage(log)
    with pytest.raises(Fatal, match=message):
        restore(log)
