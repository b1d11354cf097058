"""An unclean election of an input partition, on three real brokers."""

import signal
from contextlib import suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from stream_svm.errors import Unavailable
from tests.faults.audit import shard_states
from tests.support import streams
from tests.support.kafka import eventually, read_topic
from tests.support.topics import batch

TOPIC = "fragile"
"""An input on brokers 0 and 1 alone, so that one of them can be its only in-sync replica."""


def create_topic(address, partitions):
    config = {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}
    topic = NewTopic(TOPIC, partitions, replica_assignment=[[0, 1]] * partitions, config=config)
    with AdminClient({"bootstrap.servers": address}) as admin:
        admin.create_topics([topic])[TOPIC].result()


def elect_uncleanly(campaign, name):
    """Broker 1 takes over without records that the model has learned, and the log grows again.

    Every daemon must stop and name the gap. Returns the records that the brokers lost.
    """
    log, (leader, follower, _) = campaign.log, campaign.brokers

    def write(count):
        first_id = campaign.random.randrange(10**12, 10**15)
        examples = batch(TOPIC, streams.examples(count, first_id=first_id))._replace(partition=0)
        writer = log.writer()
        writer.commit([examples], {})
        writer.close()
        return _patiently(lambda: read_topic(log, TOPIC))

    def await_commit(records):
        def offset():
            return shard_states(log, name)[0].head.inputs[TOPIC].offsets[0]

        _patiently(lambda: offset() > records[-1].offset)

    with AdminClient({"bootstrap.servers": campaign.address, "log_level": 0}) as admin:

        def partition():
            return admin.list_topics(TOPIC, 2).topics[TOPIC].partitions[0]

        _patiently(lambda: len(partition().isrs) == 2)
        kept = len(write(20))
        follower.stop()
        _patiently(lambda: partition().isrs == [0])
        read = write(30)
        await_commit(read)

        # Held still, the daemons cannot see the partition while it is shorter than their offset.
        for daemon in campaign.daemons:
            daemon.child.send_signal(signal.SIGSTOP)
        leader.kill()
        follower.launch()
        _patiently(lambda: partition().leader == 1)
        leader.start()
        _patiently(lambda: len(partition().isrs) == 2)
    rewritten = write(50)

    for daemon in campaign.daemons:
        daemon.child.send_signal(signal.SIGCONT)
    while campaign.daemons:
        daemon = campaign.daemons[0]
        assert daemon.child.wait(180) == 1, daemon.logs
        assert f"other records from offset {kept}." in daemon.logs, daemon.logs
        campaign.daemons.remove(daemon)
    accepting = campaign.launch("--accept-gap")
    await_commit(rewritten)
    campaign.terminate(accepting)
    return read[kept:]


def _patiently(condition):
    def attempt():
        with suppress(KafkaException, Unavailable):
            return condition()

    return eventually(attempt, 180)
