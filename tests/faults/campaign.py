"""Faults against real daemons on real Kafka, then an audit of the topics.

`python -m tests.faults.campaign` is the long form: 200 faults on a three-broker cluster.
`--only unclean_election` runs one kind, and `--only watch_trims` tells whether trims pause commits.
"""

import json
import random
import signal
import tempfile
import time
from collections import Counter, deque
from contextlib import ExitStack, closing, suppress
from itertools import count, cycle
from pathlib import Path

import click
from confluent_kafka.admin import AdminClient

from stream_svm.errors import Unavailable
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from tests.faults import caches, pauses, unclean
from tests.faults.audit import Violation, audit, shard_states
from tests.support import streams
from tests.support.daemon import Process
from tests.support.feeder import Feeder
from tests.support.kafka import cluster, eventually, read_topic
from tests.support.slow_join import held_by
from tests.support.topics import published

NAME, INPUTS, SHARDS, PROCESSES = "campaign", ["events", "labels"], 2, 3
TRANSACTION_SECONDS = 4
BROKER_PROPERTIES = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": "500"}
WEIGHTS = {
    "kill": 36,
    "terminate": 18,
    "freeze": 16,
    "join_mid_restore": 7,
    "roll_daemons": 4,
    "restart_broker": 3,
    "kill_leader": 3,
    "roll_brokers": 1,
    "delete_cache": 2,
    "cut_cache_short": 2,
    "damage_cache": 3,
    "restore_older_cache": 2,
    "cache_an_aborted_commit": 2,
    "fill_disk": 1,
    "unclean_election": 0,
}


def messages(seed):
    """Late labels, with a bad record, a tombstone, a repeat and a revision now and then."""
    labels = deque(maxlen=1000)
    for number, message in enumerate(streams.delayed(streams.examples(10**9, seed), 200)):
        yield message
        if number % 97 == 0:
            yield from [b"{", None, *([message] if "label" in message else [])]
        labels += [message] if "label" in message else []
        if number % 23 == 0 and labels:
            yield labels[0] | {"label": 1 - labels[0]["label"]}


class Campaign:
    partitions = 4
    options = (f"--input={INPUTS[1]}", "--label-wait", "24h", "--text", "note")
    messages = staticmethod(messages)

    def __init__(self, brokers, seed, module=caches.__name__, clients=CLIENTS):
        self.brokers, self.seed, self.module = brokers, seed, module
        self.address = ",".join(broker.address for broker in brokers)
        self.random, self.daemons = random.Random(seed), []
        self.clients = cycle(clients)
        self.inputs, self.truncated = list(INPUTS), []

    def run(self, faults):
        with ExitStack() as self.stack:
            scratch = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
            self.cache, self.backup = scratch / "state", scratch / "backup"
            self.log = self.stack.enter_context(closing(connect(self.address, "librdkafka", {})))
            self.stack.callback(lambda: [daemon.__exit__() for daemon in self.daemons])
            for topic in INPUTS:
                self.log.create_topic(topic, self.partitions, {})
            if "unclean_election" in faults:
                unclean.create_topic(self.address, self.partitions)
                self.inputs.append(unclean.TOPIC)
            with Feeder(self.log, INPUTS, self.messages(self.seed), each=4):
                self.recover()
                for number, fault in enumerate(faults, 1):
                    started = time.monotonic()
                    getattr(self, fault)()
                    self.recover()
                    print(f"{number:>4} {fault}: {time.monotonic() - started:.1f} s", flush=True)
                    time.sleep(self.random.uniform(0, 0.5))
            self.drain()
            found = audit(
                self.log, NAME, self.inputs, to_learn=self.to_learn(), truncated=self.truncated
            )
            self.check_labels()
            return found

    def check_labels(self):
        """Each shard must hold the last label of every example, which no stale row would give."""
        records = [*self.truncated, *(r for t in self.inputs for r in read_topic(self.log, t))]
        sent = [json.loads(r.value) for r in records if r.value not in (None, b"{")]
        examples = {message["id"] for message in sent if "features" in message}
        last = {m["id"]: m["label"] for m in sent if "label" in m and m["id"] in examples}
        for state in shard_states(self.log, NAME):
            if held_by(state.model) != Counter(last.values()):
                raise Violation(f"labels {held_by(state.model)}, and not {Counter(last.values())}")

    def to_learn(self):
        """None leaves it to the audit to count the examples that have a label."""

    def launch(self, *options):
        settings = {
            "session.timeout.ms": 3000,
            "transaction.timeout.ms": TRANSACTION_SECONDS * 1000,
        }
        daemon = Process(
            *("--bootstrap-servers", self.address, "--name", NAME, "--shards", SHARDS),
            *(f"--input={topic}" for topic in self.inputs if topic != INPUTS[1]),
            *("--state-dir", self.cache, *options),
            *(f"--kafka={key}={value}" for key, value in settings.items()),
            *(*self.options, "--client", next(self.clients)),
            module=self.module,
        )
        self.daemons.append(daemon)
        return daemon

    def recover(self):
        """Replaces the dead, and waits until every shard is being committed again."""
        while len(self.daemons) < PROCESSES:
            self.launch()
        since = time.time()

        def committing(shard):
            stamp = "last_commit_timestamp_seconds"
            return any(
                daemon.metric(stamp, shard=str(shard)) > since
                and daemon.metric("predictions_total") > 0
                for daemon in self.daemons
            )

        for shard in range(SHARDS):
            eventually(lambda: committing(shard) or time.sleep(0.1), 180)  # noqa: B023

    def drain(self):
        """Waits until the stored offsets are past every input, and the shards have merged all."""
        ends = {
            (topic, record.partition): record.offset + 1
            for topic in self.inputs
            for record in read_topic(self.log, topic)
        }

        def at_rest():
            with suppress(Unavailable):
                states = shard_states(self.log, NAME)
                read = {
                    (topic, partition): offset
                    for state in states
                    for topic, position in state.head.inputs.items()
                    for partition, offset in position.offsets.items()
                }
                done = all(read[place] >= end for place, end in ends.items())
                return done and len({state.model.step for state in states}) == 1

        eventually(at_rest, 120)

    def active(self):
        working = eventually(lambda: [d for d in self.daemons if d.metric("owned_shards")], 120)
        return self.random.choice(working)

    def kill(self):
        victim = self.active()
        victim.kill()
        self.daemons.remove(victim)

    def terminate(self, victim=None):
        victim = victim or self.active()
        eventually(lambda: victim.request("/healthz")[0], 120)
        victim.stop()
        self.daemons.remove(victim)

    def freeze(self):
        victim = self.active()
        victim.child.send_signal(signal.SIGSTOP)
        time.sleep(TRANSACTION_SECONDS + self.random.uniform(0.6, 1.5))
        victim.child.send_signal(signal.SIGCONT)

    def join_mid_restore(self):
        """Holds a daemon still in its restore while another, held until then, joins the group."""
        newcomer = self.launch()
        eventually(lambda: newcomer.request("/healthz")[0], 120)
        newcomer.child.send_signal(signal.SIGSTOP)
        self.daemons.remove(newcomer)
        try:
            self.kill()
            restoring = self.catch_a_restore()
            restoring.child.send_signal(signal.SIGSTOP)
        finally:
            newcomer.child.send_signal(signal.SIGCONT)
            self.daemons.append(newcomer)
        time.sleep(1.5)
        restoring.child.send_signal(signal.SIGCONT)

    def catch_a_restore(self):
        while True:
            deadline = time.monotonic() + 8
            while time.monotonic() < deadline:
                for daemon in self.daemons:
                    if "Restoring" in daemon.request("/readyz")[1]:
                        return daemon
                time.sleep(0.005)
            self.launch()  # It was over too soon to see. Bring on another.
            self.kill()

    def roll_daemons(self):
        for daemon in self.daemons.copy():
            self.terminate(daemon)
            self.recover()

    def restart_broker(self, broker=None):
        for daemon in self.daemons:  # One that finds no broker at its start exits, as it should.
            eventually(lambda: daemon.metric("ready") or daemon.metric("restores_total"), 120)  # noqa: B023
        broker = broker or self.random.choice(self.brokers)
        broker.stop()
        broker.start()

    def kill_leader(self):
        """The daemons must carry on while the leader of a state partition stays down."""
        topic = f"{NAME}.state"
        listing = AdminClient({"bootstrap.servers": self.address}).list_topics(topic, timeout=30)
        leader = listing.topics[topic].partitions[self.random.randrange(SHARDS)].leader
        port = listing.brokers[leader].port
        (broker,) = [broker for broker in self.brokers if broker.address.endswith(f":{port}")]
        broker.kill()
        self.recover()
        broker.start()

    def roll_brokers(self):
        for broker in self.brokers:
            self.restart_broker(broker)

    def kill_all(self):
        """So that the next owners have only the cache and Kafka to start from."""
        eventually(lambda: caches.tables(self.cache), 120)
        while self.daemons:
            self.daemons.pop().kill()

    def delete_cache(self):
        self.kill_all()
        caches.delete(self.cache)

    def cut_cache_short(self):
        self.kill_all()
        caches.cut_short(self.cache, self.random)

    def damage_cache(self):
        self.kill_all()
        caches.damage(self.cache, self.random)

    def restore_older_cache(self):
        self.kill_all()
        caches.copy(self.cache, self.backup)
        older = set(caches.tables(self.cache))
        self.recover()
        eventually(lambda: set(caches.tables(self.cache)) - older, 120)
        self.kill_all()
        caches.copy(self.backup, self.cache)

    def cache_an_aborted_commit(self):
        eventually(lambda: caches.tables(self.cache), 120)
        (self.cache / caches.ABORT).touch()
        eventually(lambda: any(daemon.child.poll() for daemon in self.daemons), 120)
        self.kill_all()

    def fill_disk(self):
        """A daemon must say why it is not ready, and go on by itself once there is room."""
        eventually(lambda: caches.tables(self.cache), 120)
        (self.cache / caches.DISK_FULL).touch()
        eventually(lambda: any("--state-dir" in d.request("/readyz")[1] for d in self.daemons), 120)
        time.sleep(self.random.uniform(0, 2))
        (self.cache / caches.DISK_FULL).unlink()
        for daemon in self.daemons:
            daemon.ready()

    def unclean_election(self):
        for daemon in self.daemons:
            daemon.ready()
        self.truncated += unclean.elect_uncleanly(self, NAME)

    def watch_trims(self):
        """No fault, but a minute of steady commits to look at."""
        trims = pauses.watch_trims(self.log, NAME, 60)
        print(pauses.compare_pauses(self.log, NAME, trims))


class FraudCampaign(Campaign):
    """Payments and chargebacks keyed by card, with entities, flags and negatives by timeout."""

    options = (
        *("--label-input", INPUTS[1], "--label-id-field", "original.txn", "--label-value", "1"),
        *("--label-wait", "10s", "--on-timeout", "0", "--entity", "card", "--entity", "terminal"),
        *("--flag-rate", "3%", "--keep", "features.card"),
    )

    @staticmethod
    def messages(seed):
        rng, reports = random.Random(seed), deque([None] * 200)
        for txn in count():
            card, fraud = rng.randrange(300), rng.random() < 0.03
            features = {"card": card, "terminal": txn % 37, "amount": card * (1 + 3 * fraud)}
            yield {"id": txn, "key": card, "features": features}
            reports.append(fraud and {"key": card, "original": {"txn": txn}})
            if chargeback := reports.popleft():
                yield chargeback

    def check_labels(self):
        """Whether a chargeback is within its wait depends on how long the faults last."""

    def to_learn(self):
        """Every payment, once the silence has ended its wait."""

        def nothing_waits():
            with suppress(Unavailable):
                return not any(state.waiting.pending for state in shard_states(self.log, NAME))

        eventually(nothing_waits, 120)
        self.drain()
        return len(published(self.log, NAME))


@click.command()
@click.option("--fraud", is_flag=True, help="Run the fraud pipeline.")
@click.option("--faults", "size", default=200)
@click.option("--seed", default=0)
@click.option("--only", type=click.Choice([*WEIGHTS, "watch_trims"]), multiple=True)
@click.option("--client", "clients", type=click.Choice(CLIENTS), multiple=True, default=CLIENTS)
def main(fraud, size, seed, only, clients):
    rng = random.Random(seed)
    faults = [*WEIGHTS, *rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=size)][:size]
    faults = list(only) or faults
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(Path(folder), 3, BROKER_PROPERTIES) as brokers,
    ):
        found = (FraudCampaign if fraud else Campaign)(brokers, seed, clients=clients).run(faults)
    print(f"Faults: {dict(Counter(faults))}\nAudited: {dict(found)}\nNothing lost or doubled.")


if __name__ == "__main__":
    main()
