"""Writes `format-2-states`. Only release 6880308 runs this, from a folder that holds its tree:

    PYTHONPATH=.:THIS_CHECKOUT python -m tests.compatibility.pins.write_states

It reaches into that release's daemon, to have a snapshot and an archive made half-way.
"""

import gzip
import time

import msgspec

from stream_svm.log.memory import MemoryLog
from stream_svm.state.frames import Kind, decode_chunk
from tests.compatibility.pins import results, states
from tests.compatibility.pins.states import NAME
from tests.support.kafka import read_topic

COMMITS = 5


def _run_and_stop(case, log):
    size, examples = case.stored // COMMITS, 0
    parts = [case.messages[start : start + size] for start in range(0, case.stored, size)]
    daemon = case.start(log).ready()
    for number, part in enumerate(parts[:-1] if case.shards > 1 else parts):
        examples += states.produce(log, part)
        daemon.wait_for("predictions_total", examples)
        time.sleep(0.5)  # For the labels after the last example, and the other shard's changes.
        for runner in daemon.service.runners.values():
            head = runner.shard.state.head
            head.archive_gap = 3600.0
            if number == 1:
                head.archived_at, head.snapshots_owed = 0.0, 1
        time.sleep(1.5 * (number == 1))
    daemon.stop()
    if case.shards > 1:  # The last commit, at the stop, leaves changes that are not yet merged.
        daemon = case.start(log, commit_interval="1h").ready()
        time.sleep(0.5)
        states.produce(log, parts[-1])
        time.sleep(2)
        daemon.stop()


def _needed(topic, records):
    """A state from its last snapshot on, and of an input only the record that marks its end."""
    if topic.endswith(".state"):
        chunks = list(map(decode_chunk, records))
        starts = [i for i, c in enumerate(chunks) if c.kind == Kind.SNAPSHOT and c.number == 0]
        return records[starts[-1] :]
    return records if topic.startswith(NAME) else records[-1:]


def _write_log(name, case):
    partitions = dict.fromkeys([*case.inputs, f"{NAME}.state", f"{NAME}.exchange"], case.shards)
    partitions[f"{NAME}.history"] = 2
    log, topics = MemoryLog(), {}
    log.trim = lambda *_: None  # `load_log` could not restore the end of an emptied partition.
    for topic, count in partitions.items():  # As `load_log` does, which gives the same ids.
        log.create_topic(topic, count, {"retention.ms": "-1"})
    _run_and_stop(case, log)
    for topic, count in partitions.items():
        records = read_topic(log, topic)
        shares = ([each for each in records if each.partition == n] for n in range(count))
        topics[topic] = [[(r.offset, r.key, r.value) for r in _needed(topic, s)] for s in shares]
    data = gzip.compress(msgspec.msgpack.encode(topics), mtime=0)
    (states.FOLDER / f"{name}.msgpack.gz").write_bytes(data)


def write():
    states.FOLDER.mkdir()
    pins = {}
    for name, case in states.ALL_CASES.items():
        _write_log(name, case)
        pins[f"{name}: opened"] = states.figures(states.stored_log(name))
        pins[f"{name}: going on"] = states.going_on(name)
        if name in states.ON_TIMEOUT_CASES:
            pins[f"{name}: after all waits"] = states.after_all_waits(name)
        elif case.shards == 1:
            pins[f"{name}: rolled back"] = states.rolled_back(name)
    results.write(states.FOLDER / "pins.json", pins)


if __name__ == "__main__":
    write()
