"""Makes a challenger: a copy of a model's whole committed state, under a new name.

A challenger's life has three steps, and the champion takes part only in the last.

- `fork` copies every shard, with its waiting rows and its place in the input. So the same options
  give the same scores. The snapshots go last, in one transaction: until then there is no model.
- A fork logs the label of each example (pipeline/label_log.py). admin/compare.py holds both
  models' published predictions against those labels.
- service/recovery/promotion.py makes the same copy the other way.
"""

import threading
from contextlib import closing
from pathlib import Path

from msgspec import structs

from stream_svm.errors import Fatal
from stream_svm.log.interface import Log, Partition, Writer
from stream_svm.service.recovery.copying import read_copy
from stream_svm.service.recovery.dealing import copy_rows
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.service.recovery.takeover import read_to_barrier, write_shards
from stream_svm.service.topics import prepare_state_topics
from stream_svm.state.frames import Kind, decode_chunk
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state, read_to_end
from stream_svm.state.shard_state import Fork, Head, ShardState


def fork(log: Log, source: Names, target: Names, state_dir: Path | None = None) -> ShardState:
    """Returns the new shard 0. If it is cut short, it can be run again."""
    # Check before opening a writer, which would fence a running model of that name.
    if log.topic(target.state) and _holds_a_model(log, target):
        raise _taken(target)
    head = read_state(log, source).head
    if target.model in head.promoted:
        raise Fatal(
            f"{source.model!r} has promoted a model named {target.model!r} before, so --promote "
            "would ignore this one. Choose another name."
        )
    prepare_state_topics(log, target, head.shards, waits=False)
    log.create_topic(target.label_log, 1, {})
    origin = Fork(source.model, _ends(log, head.output or source.predictions))
    with closing(log.writer(target.transactional_id(0))) as writer:
        _claim(log, target, writer)
        with read_copy(log, source, range(head.shards), state_dir, threading.Event()) as states:
            if any(state.waiting.marks.rows for state in states):
                prepare_state_topics(log, target, head.shards, waits=True)
            epoch = log.span(target.controls).end
            new = [
                ShardState(_head(s.head, origin, epoch), s.model, copy_rows(log, target, writer, s))
                for s in states
            ]
            write_shards(log, target, writer, new)
    return new[0]


def _holds_a_model(log: Log, names: Names) -> bool:
    """True even of a damaged model, but not of the barriers that an interrupted fork leaves."""
    partition = Partition(names.state, 0)
    with closing(read_to_end(log, partition)) as records:
        written = any(decode_chunk(record).kind != Kind.BARRIER for record in records)
    return written or log.span(partition).start > 0


def _claim(log: Log, names: Names, writer: Writer) -> None:
    """Whoever creates a model holds shard 0's transactional id, so from here on a rival fails."""
    with closing(StateReader(log, names, 0)) as reader:
        read_to_barrier(writer, reader, threading.Event())
        if not reader.follower.blank:
            raise _taken(names)


def _taken(names: Names) -> Fatal:
    return Fatal(
        f"There is already a model named {names.model!r}. Choose another name, or remove that "
        "model as docs/operations.md describes."
    )


def _ends(log: Log, name: str) -> dict[int, int]:
    """The end offsets of a predictions topic, if this command has the right to describe it."""
    try:
        topic = log.topic(name)
        return {
            n: log.span(Partition(name, n)).end for n in range(topic.partitions if topic else 0)
        }
    except Fatal:
        return {}


def _head(old: Head, origin: Fork, epoch: int) -> Head:
    return Head(
        old.shard,
        old.shards,
        inputs={name: structs.replace(at, published={}) for name, at in old.inputs.items()},
        reads=old.reads,
        epoch=epoch,
        paused=old.paused,
        labels_lost_before=old.labels_lost_before,
        fork=origin,
        promoted=old.promoted,  # It is started with the champion's command, which may name these.
    )
