"""What a release stored, kept so that every later one is made to open it.

`python -m tests.compatibility.stored tests/compatibility/format-N` writes a new folder. Do that
once, when a format changes, and never rewrite an old one.
"""

import gzip
import json
import sys
from contextlib import closing
from pathlib import Path

import msgspec

from stream_svm.admin.rollback import history
from stream_svm.log.interface import Outgoing
from stream_svm.log.memory import MemoryLog
from stream_svm.model import Model
from stream_svm.model.file import save
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.state.names import Names
from tests.faults.audit import shard_states
from tests.support import streams
from tests.support.kafka import read_topic
from tests.support.offline import replayed
from tests.support.threaded import Threaded
from tests.support.topics import send

NAME = "kept"
TOPICS = ["events", *(f"{NAME}.{topic}" for topic in ("state", "history", "exchange", "waiting"))]
CLASSES = ("low", "mid", "high")
CONFIG = {
    "options": ModelOptions(multiclass=True, text=("note",)),
    "label_wait": LabelWait(wait_ms=10**13),
    "shards": 2,
}
STREAM = list(streams.examples(120, classes=CLASSES))
PROBES = [streams.unlabelled(example) for example in streams.examples(10, seed=1)]


def probe(model: Model):
    return [p["score"] for p in replayed(PROBES, model=model).predictions]


def load_log(path):
    """The topics with their ids and offsets as they were."""
    log = MemoryLog()
    for name, partitions in msgspec.msgpack.decode(gzip.decompress(path.read_bytes())).items():
        config = {"retention.ms": "-1"}
        log.create_topic(name, len(partitions), config)
        for number, records in enumerate(partitions):
            for offset, key, value in records:
                stored = log.topics[name].partitions[number]
                stored.slots += [None] * (offset - stored.end)
                with closing(log.writer()) as writer:
                    writer.commit([Outgoing(name, [value], [key], partition=number)], {})
    return log


def _dump_log(log, path):
    topics = {}
    for name in TOPICS:
        topics[name] = [[] for _ in range(log.topic(name).partitions)]
        for record in read_topic(log, name):
            topics[name][record.partition].append((record.offset, record.key, record.value))
    path.write_bytes(gzip.compress(msgspec.msgpack.encode(topics), mtime=0))


def write(folder):
    """100 examples are learned, and the last 20 wait for their labels."""
    folder.mkdir()
    log = MemoryLog()
    for name in TOPICS:  # In the order that `load_log` makes them, which gives the same ids.
        log.create_topic(name, 2, {"retention.ms": "-1"})
    send(log, "events", list(streams.delayed(STREAM, 20))[:-20])
    daemon = Threaded(log, NAME, ["events"], history_interval=0.1, **CONFIG)
    daemon.wait_for("model_step", 200)
    daemon.until(lambda: any(archive.step == 100 for archive in history(log, Names(NAME))))
    daemon.stop()
    _dump_log(log, folder / "log.msgpack.gz")

    models = {
        "default.json": replayed(streams.examples(200), ModelOptions(text=("note",))),
        "plain.json": replayed(streams.examples(200), ModelOptions(lam=0.01)),
    }
    scores = {"log": [probe(state.model) for state in shard_states(log, NAME)]}
    for file, run in models.items():
        save(run.pipeline.model, folder / file)
        scores[file] = probe(run.pipeline.model)
    (folder / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
