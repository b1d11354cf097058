"""Real daemons on the in-memory log, with crashes, lost replies, zombies and rebalances.

One thread runs everything, and the seed decides it all. `python -m tests.faults.simulation 1000`
runs that many seeds, spread over the cores.
"""

import gc
import json
import logging
import math
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from random import Random
from unittest.mock import patch

from stream_svm.admin import rollback
from stream_svm.errors import Unavailable
from stream_svm.log.memory import MemoryLog, MemoryWriter
from stream_svm.model import Model
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.timeline import tolerance
from stream_svm.service.config import Config
from stream_svm.service.daemon import Daemon
from stream_svm.service.metrics import Metrics
from stream_svm.service.runner import REST_SECONDS
from stream_svm.service.topics import prepare_topics
from stream_svm.state.names import Names
from tests.faults.audit import Violation, audit, shard_states
from tests.faults.faulty_log import FaultyLog, SteppedExecutor
from tests.support import streams
from tests.support.kafka import read_topic
from tests.support.slow_join import SlowJoin
from tests.support.slow_merge import slow_merge
from tests.support.topics import published, send

NAMES = Names("sim")
EXAMPLES = 60
FAULT_RATE = 0.012
WAIT_MS = 8000
"""In event time. No silence lasts that long before the input ends."""
DAY, FUTURE = 86_400_000, 10**13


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


def _options(random, lam):
    """With interactions, a commit changes enough rows for its delta to hold a journal."""
    return ModelOptions(
        text=("note",),
        lam=lam,
        cross=random.choice([(), (), ("note,x",)]),
        per=random.choice([(), (), ("country",)]),
        interactions=not lam and random.random() < 0.4,
    )


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.now, self.fault_rate, self.injected = 1e9, FAULT_RATE, Counter()
        self.log = MemoryLog(lambda: self.now)
        self.processes, self.dead_members, self.delayed_commits = [], [], []
        self.size, self.rolled_back = random.randint(1, 3), False

        late, shards = random.random() < 0.7, random.choice([1, 1, 2, 3])
        on_timeout = random.choice([None, "0"])
        self.config = Config(
            names=NAMES,
            inputs=("events", "labels") if late and random.random() < 0.6 else ("events",),
            output=NAMES.predictions,
            options=_options(Random(-seed), lam=random.choice([None, None, 0.01])),
            label_wait=LabelWait(wait_ms=WAIT_MS, on_timeout=on_timeout) if late else None,
            commit_interval=random.choice([0.01, 0.1, 0.1, 1.0]),
            shards=shards,
            history_interval=1.0,
            history_keep=3,
        )
        self.partitions = shards + random.choice([0, 1, 2])
        for topic in self.config.inputs:
            self.log.create_topic(topic, self.partitions, {})
        prepare_topics(self.log, self.config)
        self.unsent, self.event_time = self._messages(seed, late), 10**11
        self.clock_error, self.clock_faults = 0, Random(f"times {seed}")
        self.backlog = random.random() < 0.4
        if self.backlog:
            self._send(len(self.unsent))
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
        if self._open_transactions():
            return  # The command would wait for the open transaction, and there is one thread.
        if archives := list(rollback.history(self.log, NAMES)):
            rollback.request_rollback(self.log, NAMES, self.random.choice(archives))
            self.injected["rollback", "loop"] += 1
            self.rolled_back, self.rollbacks_left = True, self.rollbacks_left - 1

    def _send(self, count):
        for message in self.unsent[:count]:
            lone_label = isinstance(message, dict) and "features" not in message
            topic = self.config.inputs[-1 if lone_label else 0]
            send(self.log, topic, [message], [self._next_time()])
        del self.unsent[:count]

    def _next_time(self):
        """Live records arrive in the order of time. A backlog also has ties and wild times."""
        self.event_time += self.random.choice([1, 100, 1500] + [0] * self.backlog)
        wild = self.backlog and self.random.random() < 0.05
        return self.event_time + wild * self.random.choice([-(10**6), 10**6]) + self._clock_error()

    def _clock_error(self):
        """A backlog's producer goes wrong for runs of records, some longer than are detected."""
        if self.backlog and self.clock_faults.random() < (0.1 if self.clock_error else 0.03):
            errors = [6 * DAY, -6 * DAY, 365 * DAY, -365 * DAY]
            errors += [FUTURE] * (len(self.unsent) < EXAMPLES and self.partitions < 3)
            self.clock_error = 0 if self.clock_error else self.clock_faults.choice(errors)
        self.injected["wrong time", "a producer"] += bool(self.clock_error)
        return self.clock_error

    def bury(self, process):
        if process in self.processes:
            self.processes.remove(process)
            self.dead_members.append(process.member)

    def run(self):
        while self.unsent:
            self.step()
        for _ in range(300 * self.backlog):
            self.step()
        self.fault_rate = 0.0
        self._settle()
        for _ in range(4 * bool(self.config.label_wait)):  # The silence outlasts every wait.
            self.now += WAIT_MS / 1000
            self._settle()

        slow = [self._slow_shard(shard) for shard in range(self.config.shards)]
        to_learn = sum(join.model.step for join in slow)
        states = shard_states(self.log, NAMES.model)
        audit(self.log, NAMES.model, self.config.inputs, self.rolled_back, to_learn, states=states)
        if len({state.model.step for state in states}) > 1:
            raise Violation("the shards hold different models")
        if any(len(state.waiting) for state in states):
            raise Violation("rows are still waiting")
        if len(slow) == 1 and not self.rolled_back:
            self._compare(states[0].model, slow[0])
        self.injected["expiry", "the clock"] += sum(join.counts["timeout"] for join in slow)

    def _settle(self):
        """Runs until every process is ready and nothing more is written, even after a rest."""
        for _ in range(100):
            written, was_busy = self._ends(), self._busy()
            self.now += max(self.config.commit_interval, REST_SECONDS)
            for _ in range(25 * max(len(self.processes), 1)):
                self.step()
            ready = all(process.daemon.not_ready() is None for process in self.processes)
            quiet = self._ends() == written and not (was_busy or self._busy())
            if ready and self.processes and quiet and not self.dead_members:
                # A zombie that died in a commit may have fenced an owner with nothing to commit.
                left_open = self._open_transactions()
                if not left_open:
                    return
                for transactional_id in left_open:  # As the broker's timeout does.
                    self.log.fence(transactional_id)
        raise Violation("the daemons never came to rest")

    def _busy(self):
        """Whether a shard has something left to read, or to commit."""
        runners = [r for process in self.processes for r in process.daemon.runners.values()]
        shards = filter(None, (runner.shard for runner in runners))
        return any(process.executor.jobs for process in self.processes) or any(
            shard.has_input or not shard.inputs.caught_up or shard.exchange_lag()
            for shard in shards
        )

    def _open_transactions(self):
        return [name for name, writer in self.log.writers.items() if writer.transaction.written]

    def _ends(self):
        return [stored.end for topic in self.log.topics.values() for stored in topic.partitions]

    def _slow_shard(self, shard):
        """What one unbroken pass of the slow reference makes of a shard's partitions."""
        partitions = [
            [record for record in read_topic(self.log, topic) if record.partition == number]
            for topic in self.config.inputs
            for number in range(shard, self.partitions, self.config.shards)
        ]
        join = SlowJoin(Model(self.config.options), self.config.label_wait or LabelWait(wait_ms=1))
        join.places = []
        limits = tolerance(self.config.label_wait), self.now * 1000
        for record, time in slow_merge(partitions, _time_of, *limits):
            if _is_sound(record):
                join.feed(message := json.loads(record.value), time, record.partition)
                join.places += [record[:3]] * ("features" in message)
        join.expire(math.inf)
        if not self.config.label_wait:
            join.counts.clear()
        return join

    def _compare(self, model, slow):
        predictions = published(self.log, NAMES.model)
        found = {(p["topic"], p["partition"], p["offset"]): p["score"] for p in predictions}
        if found != dict(zip(slow.places, slow.scores, strict=True)):
            raise Violation("the predictions differ from the slow reference's")
        if model.snapshot() != slow.model.snapshot():
            raise Violation("the model differs from the slow reference's")


def _is_sound(record):
    return record.value not in (None, b"{")


def _time_of(record):
    return record.timestamp if _is_sound(record) else None


def simulate(seed):
    """Raises Violation if anything was lost or doubled. Counts the faults and the expiries."""
    world = World(seed)
    with ExitStack() as stack:
        for name, value in {
            "time.time": lambda: world.now,
            "time.monotonic": lambda: world.now,
            "stream_svm.service.daemon.warm_up": lambda *_: None,
            # Small enough that a short run cuts frames into chunks, and snapshots and trims.
            "stream_svm.state.frames.CHUNK_BYTES": 8000,
            "stream_svm.service.shard.writer.SMALLEST_SNAPSHOT_GAP": 0,
            "stream_svm.service.shard.trimmer._TRIM_SECONDS": 0.5,
            # Short enough that some runs of wrong times outlast what is looked ahead.
            "stream_svm.join.clock.LONGEST_RUN": 4,
            "stream_svm.pipeline.timeline.WINDOW": 9,
            # The slow merge starts every partition afresh. tests/service has the skewed starts.
            "stream_svm.service.recovery.survey.SAMPLE": 10**6,
        }.items():
            stack.enter_context(patch(name, value))
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        world.run()
    return +world.injected


def _simulate_in_worker(seed):
    """Garbage is collected once a seed, and what outlives a seed is not looked through again."""
    gc.disable()
    try:
        return simulate(seed)
    except Violation as violation:
        print(f"seed {seed}: {violation}", flush=True)
        return Counter(violations=1)
    except BaseException as error:
        error.add_note(f"seed {seed}")
        raise
    finally:
        gc.collect()
        gc.freeze()


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        total = sum(pool.map(_simulate_in_worker, range(int(sys.argv[1]))), Counter())
    if total["violations"]:
        sys.exit(f"{total['violations']} of {sys.argv[1]} seeds failed.")
    expired = total.pop(("expiry", "the clock"), 0)
    for (fault, place), count in sorted(total.items()):
        print(f"{count:>6}  {fault} at {place}")
    print(f"{sys.argv[1]} seeds and {total.total()} faults: nothing lost or doubled.")
    print(f"{expired} examples expired, as in the slow reference.")
