"""Real daemons on the in-memory log, with crashes, lost replies, zombies and rebalances.

One thread runs everything, and the seed decides it all. `python -m tests.faults.simulation 1000`
runs that many seeds.
"""

import logging
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random
from unittest.mock import patch

from stream_svm.admin import rollback
from stream_svm.errors import Unavailable
from stream_svm.log.memory import MemoryLog, MemoryWriter
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.service.config import Config
from stream_svm.service.daemon import Daemon
from stream_svm.service.metrics import Metrics
from stream_svm.service.topics import prepare_topics
from stream_svm.state.names import Names
from tests.faults.audit import Violation, audit, shard_states
from tests.faults.faulty_log import FaultyLog, SteppedExecutor
from tests.support import streams
from tests.support.offline import replayed
from tests.support.topics import published, send

NAMES = Names("sim")
EXAMPLES = 60
FAULT_RATE = 0.012


class Crash(BaseException):
    """No handler in the daemon may catch this, as none can catch kill -9."""


class Process:
    def __init__(self, world):
        self.world, self.random = world, world.random
        self.member, self.busy, self.started = None, False, False
        self.executor = SteppedExecutor()
        log, metrics = FaultyLog(world.log, self), Metrics("sim", "memory")
        self.daemon = Daemon(log, world.config, metrics, self.executor, lambda: world.now)
        self.daemon.start()
        self.started = True

    def turn(self, action=None):
        jobs, self.busy = self.executor.jobs, True
        try:
            if action:
                action()
            elif jobs and self.random.random() < 0.6:
                jobs.pop(self.random.randrange(len(jobs))).run()
            else:
                self.daemon.tick()
        except Crash:
            self.world.bury(self)
        self.busy = False

    def point(self, name, weight=1.0):
        world = self.world
        if not (self.started and self.random.random() < world.fault_rate * weight):
            return
        fault = self.random.choice(["crash", "error", "freeze"])
        world.injected[fault, name] += 1
        if fault == "crash":
            raise Crash
        if fault == "error":
            raise Unavailable(f"injected at {name}")
        self.expel()
        for _ in range(self.random.randint(5, 30)):
            world.step()

    def expel(self):
        self.member.close()
        self.member.turns_to_notice = self.random.randint(0, 6)


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.now, self.fault_rate, self.injected = 1e9, FAULT_RATE, Counter()
        self.log = MemoryLog(lambda: self.now)
        self.processes, self.dead_members, self.delayed_commits = [], [], []
        self.size, self.rolled_back = random.randint(1, 3), False

        late, shards = random.random() < 0.5, random.choice([1, 1, 2, 3])
        self.config = Config(
            names=NAMES,
            inputs=("events", "labels") if late and random.random() < 0.6 else ("events",),
            output=NAMES.predictions,
            options=ModelOptions(text=("note",), lam=random.choice([None, None, 0.01])),
            label_wait=LabelWait(wait_ms=10**9) if late else None,
            shards=shards,
            history_interval=1.0,
            history_keep=3,
        )
        self.partitions = shards + random.choice([0, 0, 1])
        for topic in self.config.inputs:
            self.log.create_topic(topic, self.partitions, {})
        prepare_topics(self.log, self.config)
        self.messages = self._messages(seed, late)
        self.unsent = self.messages.copy()
        self.rollbacks_left = random.choice([0, 0, 2])

    def _messages(self, seed, late):
        stream = list(streams.examples(EXAMPLES, seed))
        messages = list(streams.delayed(stream, self.random.randint(0, 9))) if late else stream
        extras = [b"{", None, streams.unlabelled(next(streams.examples(1, first_id=EXAMPLES)))]
        if late:  # A label sent twice, which may also land before its example.
            extras += map(streams.label_of, self.random.sample(stream, 3))
        for extra in extras:
            messages.insert(self.random.randrange(len(messages)), extra)
        return messages

    def step(self):
        self.now += 0.03
        free = [process for process in self.processes if not process.busy]
        if len(free) < self.size and len(self.processes) < 5 and self.random.random() < 0.2:
            self.processes.append(Process(self))
        elif free:
            self._disturb(self.random.choice(free))
        if self.random.random() < 0.15:
            self._send(self.random.randint(1, 4))
        if self.dead_members and self.random.random() < 0.2:
            self.dead_members.pop(0).close()
        if self.delayed_commits and self.random.random() < 0.3:
            with suppress(Unavailable):
                MemoryWriter.end(self.delayed_commits.pop(), commit=True)

    def _disturb(self, process):
        luck = self.random.random() if self.fault_rate else 1.0
        if luck < 0.005:
            self.injected["stop", "loop"] += 1
            process.turn(process.daemon.close)
            self.bury(process)
        elif luck < 0.01:
            self.injected["rebalance", "loop"] += 1
            process.expel()
        elif luck < 0.02:
            self.injected["timeout", "loop"] += 1
            self.log.fence(NAMES.transactional_id(self.random.randrange(self.config.shards)))
        elif luck < 0.03 and self.rollbacks_left:
            self._roll_back()
        else:
            process.turn()

    def _roll_back(self):
        if any(writer.transaction.written for writer in self.log.writers.values()):
            return  # The command would wait for the open transaction, and there is one thread.
        if archives := list(rollback.history(self.log, NAMES)):
            rollback.request_rollback(self.log, NAMES, self.random.choice(archives))
            self.injected["rollback", "loop"] += 1
            self.rolled_back, self.rollbacks_left = True, self.rollbacks_left - 1

    def _send(self, count):
        for message in self.unsent[:count]:
            lone_label = isinstance(message, dict) and "features" not in message
            send(self.log, self.config.inputs[-1 if lone_label else 0], [message])
        del self.unsent[:count]

    def bury(self, process):
        if process in self.processes:
            self.processes.remove(process)
            self.dead_members.append(process.member)

    def run(self):
        while self.unsent:
            self.step()
        self.fault_rate = 0.0
        self._settle()
        audit(self.log, NAMES.model, self.config.inputs, self.rolled_back)
        if len({state.model.step for state in shard_states(self.log, NAMES.model)}) > 1:
            raise Violation("the shards hold different models")
        if self.partitions == len(self.config.inputs) == 1 and not self.rolled_back:
            self._compare_with_replay()

    def _settle(self):
        """Runs until every process is ready and nothing more is written."""
        written = None
        for _ in range(100):
            for _ in range(25 * max(len(self.processes), 1)):
                self.step()
            ends = [shelf.end for topic in self.log.topics.values() for shelf in topic.shelves]
            ready = all(process.daemon.not_ready() is None for process in self.processes)
            if ready and self.processes and ends == written and not self.dead_members:
                return
            written = ends
        raise Violation("the daemons never came to rest")

    def _compare_with_replay(self):
        expected = replayed(self.messages, self.config.options, self.config.label_wait).predictions
        found = [{key: p[key] for key in expected[0]} for p in published(self.log, NAMES.model)]
        if found != expected:
            raise Violation("the predictions differ from an unbroken run's")


def simulate(seed):
    """Raises Violation if anything was lost or doubled. Returns the faults injected."""
    world = World(seed)
    with ExitStack() as stack:
        for name, value in {
            "time.time": lambda: world.now,
            "time.monotonic": lambda: world.now,
            "stream_svm.service.daemon.warm_up": lambda config: None,
            # Small enough that a short run cuts frames into chunks, and snapshots and trims.
            "stream_svm.state.frames.CHUNK_BYTES": 8000,
            "stream_svm.service.shard.committer.SMALLEST_SNAPSHOT_GAP": 0,
            "stream_svm.service.shard.committer._TRIM_SECONDS": 0.5,
        }.items():
            stack.enter_context(patch(name, value))
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        world.run()
    return world.injected


if __name__ == "__main__":
    total = Counter()
    for seed in range(int(sys.argv[1])):
        try:
            total += simulate(seed)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    for (fault, place), count in sorted(total.items()):
        print(f"{count:>6}  {fault} at {place}")
    print(f"{sys.argv[1]} seeds and {total.total()} faults: nothing lost or doubled.")
