"""Real daemons on the in-memory log, with crashes, lost replies, zombies and rebalances.

One thread runs everything, and the seed decides it all, apart from the layout of RocksDB's files.
`python -m tests.faults.simulation 1000` runs that many seeds, spread over the cores.
"""

import gc
import json
import logging
import math
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from unittest.mock import patch

from stream_svm.admin import rollback
from stream_svm.errors import Unavailable
from stream_svm.join.disk import Disk
from stream_svm.join.store import Store
from stream_svm.join.waiting import Waiting
from stream_svm.log.memory import MemoryLog, MemoryWriter
from stream_svm.model import Model
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.timeline import tolerance
from stream_svm.service.config import Config
from stream_svm.service.daemon import Daemon
from stream_svm.service.metrics import Metrics
from stream_svm.service.runner import IDLE_CHECK_SECONDS
from stream_svm.service.topics import prepare_topics
from stream_svm.state.names import Names
from tests.faults import caches
from tests.faults.audit import Violation, audit, shard_states
from tests.faults.faulty_log import FaultyLog, SteppedExecutor
from tests.faults.machine import Machine
from tests.support import streams
from tests.support.kafka import read_topic
from tests.support.slow_join import SlowJoin, held_by
from tests.support.slow_merge import slow_merge
from tests.support.topics import published, send

NAMES = Names("sim")
EXAMPLES = 60
FAULT_RATE = 0.012
WAIT_MS = 8000
"""In event time. No silence lasts that long before the input ends."""
DAY, FUTURE = 86_400_000, 10**13
_SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None
"""RocksDB syncs every file, which takes no time there."""


class Crash(BaseException):
    """No handler in the daemon may catch this, as none can catch kill -9."""


class Process:
    def __init__(self, world):
        self.world, self.random = world, world.random
        self.member, self.busy, self.started = None, False, False
        self.executor, self.machine = SteppedExecutor(), world.boot()
        config = replace(world.config, state_dir=self.machine and self.machine.folder)
        log, metrics = FaultyLog(world.log, self), Metrics("sim", "memory")
        self.daemon = Daemon(log, config, metrics, self.executor, lambda: world.now)
        self.daemon.start()
        self.started = True

    def turn(self, action=None):
        jobs, self.busy = self.executor.jobs, True
        self.world.running.append(self)
        try:
            if action:
                action()
            elif jobs and self.random.random() < 0.6:
                jobs.pop(self.random.randrange(len(jobs))).run()
            else:
                self.daemon.tick()
        except Crash:
            self.world.bury(self)
        self.world.running.pop()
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


def _options(random, lam, late):
    """With interactions, a commit changes enough rows for its delta to hold a journal."""
    return ModelOptions(
        text=("note",),
        lam=lam,
        cross=random.choice([(), (), ("note,x",)]),
        per=random.choice([(), (), ("country",)]),
        interactions=not lam and random.random() < 0.4,
        entity=("country",) if late and random.random() < 0.3 else (),
    )


class World:
    def __init__(self, seed, folder):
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
            options=_options(Random(-seed), lam=random.choice([None, None, 0.01]), late=late),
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
        self.disk_faults, self.running = Random(f"disks {seed}"), []
        uses_disk = late and self.disk_faults.random() < 0.7
        self.machines = [Machine(folder / str(n)) for n in range(5 * uses_disk)]

    def _messages(self, seed, late):
        stream = list(streams.examples(EXAMPLES, seed))
        messages = list(streams.delayed(stream, self.random.randint(0, 9))) if late else stream
        extras = [b"{", None, streams.unlabelled(next(streams.examples(1, first_id=EXAMPLES)))]
        for extra in extras:
            messages.insert(self.random.randrange(len(messages)), extra)
        for example in self.random.sample(stream, 20 * late):
            label, place = streams.label_of(example), messages.index(streams.unlabelled(example))
            revision = label | {"label": 1 - label["label"]}
            withdrawal = {"id": label["id"], "weight": 0}
            extra = self.random.choice([label, revision, revision, withdrawal, withdrawal, example])
            messages.insert(max(place + self.random.randint(-4, 16), 0), extra)
        return messages

    def boot(self):
        """A machine for a new process, with whatever the last one there left on its disk."""
        if not self.machines:
            return None
        taken = [process.machine for process in self.processes]
        machine = next(machine for machine in self.machines if machine not in taken)
        if self.fault_rate and (fault := machine.tamper(self.disk_faults)):
            self.injected[f"cache {fault}", "a start"] += 1
        return machine

    def disk_patches(self):
        """They tie each store to its process, and add points of failure around the disk."""
        init, ingest, take_pages = Store.__init__, Disk._ingest, Waiting.take_pages

        def opened(store, folder=None):
            init(store, folder)
            if folder:
                self.running[-1].machine.stores.append(store)

        def ingested(disk, *files):
            ingest(disk, *files)
            self.running[-1].point("a spill", weight=2)

        def taken(waiting):
            pages = take_pages(waiting)
            unlucky = self.machines and self.disk_faults.random() < 2 * self.fault_rate
            if unlucky and caches.spill_uncommitted(waiting):
                self.injected["cache of an aborted commit", "a commit"] += 1
                raise Crash
            return pages

        return [
            patch.object(Store, "__init__", opened),
            patch.object(Disk, "_ingest", ingested),
            patch.object(Waiting, "take_pages", taken),
        ]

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
        elif luck < 0.033 and process.machine:
            self.injected["disk full", "loop"] += 1
            process.machine.set_full(True)
        else:
            if process.machine and self.disk_faults.random() < 0.03:
                process.machine.set_full(False)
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
            if process.machine:
                process.machine.halt()

    def run(self):
        while self.unsent:
            self.step()
        for _ in range(300 * self.backlog):
            self.step()
        self.fault_rate = 0.0
        for machine in self.machines:
            machine.set_full(False)
        self._settle()
        for _ in range(4 * bool(self.config.label_wait)):  # The silence outlasts every wait.
            self.now += WAIT_MS / 1000
            self._settle()

        slow = [self._slow_shard(shard) for shard in range(self.config.shards)]
        states = shard_states(self.log, NAMES.model)
        audit(
            *(self.log, NAMES.model, self.config.inputs, self.rolled_back),
            to_learn=sum(join.model.step for join in slow),
            to_count=sum(len(join.counted) for join in slow),
            states=states,
        )
        if len({state.model.step for state in states}) > 1:
            raise Violation("the shards hold different models")
        if any(len(state.waiting) or state.waiting.marks.rows for state in states):
            raise Violation("rows are still waiting")
        self._compare([state.model for state in states], slow)
        for join in slow:
            self.injected["expiry", "the clock"] += join.counts["timeout"]
            self.injected["revision", "a producer"] += join.counts["revised"]
            self.injected["withdrawal", "a producer"] += join.counts["withdrawn"]

    def _settle(self):
        """Runs until every process is ready and nothing more is written, even after a rest."""
        for _ in range(300):  # A snapshot of a model with grids and kept examples takes many.
            written, was_busy = self._ends(), self._busy()
            self.now += max(self.config.commit_interval, IDLE_CHECK_SECONDS)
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
        wait = self.config.label_wait
        join = SlowJoin(Model(self.config.options), wait or LabelWait(wait_ms=1), final=not wait)
        join.places = []
        limits = tolerance(self.config.label_wait), self.now * 1000
        for record, time in slow_merge(partitions, _time_of, *limits):
            if _is_sound(record):
                join.feed(message := json.loads(record.value), time, record.timestamp)
                join.places += [record[:3]] * ("features" in message)
        join.expire(math.inf)
        if not self.config.label_wait:
            join.counts.clear()
        return join

    def _compare(self, models, slow):
        """With shards or a rollback the scores depend on timing, but the labels still do not."""
        predictions = published(self.log, NAMES.model)
        found = {(p["topic"], p["partition"], p["offset"]): p for p in predictions}
        held = sum((join.held for join in slow), Counter())
        for model, join in zip(models, slow, strict=True):
            counted = [found[join.places[n]] | {"id": n} for n in join.counted]
            hinge, errors = streams.losses(counted, join.counted)
            totals = model.report().totals
            if totals.zero_one_loss != errors or abs(totals.hinge_loss - hinge) > 1e-9:
                raise Violation("the losses are not those of the published scores and their labels")
            if not self.rolled_back and held_by(model) != held:
                raise Violation(f"a shard holds the labels {held_by(model)}, and not {held}")
        if len(slow) > 1 or self.rolled_back:
            return
        said = [(found[place]["score"], found[place]["probability"]) for place in join.places]
        if said != list(zip(join.scores, join.probabilities, strict=True)):
            raise Violation("the predictions differ from the slow reference's")
        # The entities' reports are stamped by the batch that they came in.
        snapshots = {each.snapshot(not each.entities) for each in (model, join.model)}
        if len(snapshots) > 1:
            raise Violation("the model differs from the slow reference's")


def _is_sound(record):
    return record.value not in (None, b"{")


def _time_of(record):
    return record.timestamp if _is_sound(record) else None


def simulate(seed):
    """Raises Violation if anything was lost or doubled. Counts the faults and the expiries."""
    with ExitStack() as stack:
        world = World(seed, Path(stack.enter_context(tempfile.TemporaryDirectory(dir=_SCRATCH))))
        for machine in world.machines:
            stack.callback(machine.halt)
        for each in world.disk_patches():
            stack.enter_context(each)
        for name, value in {
            "time.time": lambda: world.now,
            "time.monotonic": lambda: world.now,
            "stream_svm.service.daemon.warm_up": lambda *_: None,
            "stream_svm.state.reading._OPEN_SECONDS": -1,  # Time stands still within a call.
            # Small enough that a short run cuts frames into chunks, and snapshots and trims.
            "stream_svm.state.frames.CHUNK_BYTES": 8000,
            "stream_svm.service.shard.instalments.INSTALMENT_BYTES": 1,
            "stream_svm.service.shard.writer.SMALLEST_SNAPSHOT_GAP": 0,
            "stream_svm.service.shard.trimmer._TRIM_SECONDS": 0.5,
            "stream_svm.service.shard.writer.ASK_SECONDS": 0.2,
            "stream_svm.join.store.SEGMENT_BYTES": 600,
            "stream_svm.join.disk._SPARE_BYTES": 1,
            "shutil.disk_usage": caches.disk_usage,
            # Short enough that some runs of wrong times outlast what is looked ahead.
            "stream_svm.join.clock.LONGEST_RUN": 4,
            "stream_svm.pipeline.timeline.WINDOW": 9,
            # The slow merge starts every partition afresh. tests/service has the skewed starts.
            "stream_svm.service.recovery.survey.SAMPLE": 10**6,
        }.items():
            stack.enter_context(patch(name, value))
        logging.disable(logging.ERROR)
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
