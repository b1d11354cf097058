"""How many replicas a new topic gets, on real clusters."""

from confluent_kafka.admin import AdminClient

from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from tests.support.kafka import cluster


def replicas(address, topic):
    with AdminClient({"bootstrap.servers": address}) as admin:
        partitions = admin.list_topics(topic, 30).topics[topic].partitions
    return [len(partition.replicas) for partition in partitions.values()]


def test_three_brokers_give_three_replicas_although_their_default_is_one(tmp_path, keep):
    with cluster(tmp_path, 3, {"default.replication.factor": "1"}) as brokers:
        for client in CLIENTS:
            keep(connect(brokers[0].address, client, {})).create_topic(client, 2, {})
            assert replicas(brokers[0].address, client) == [3, 3]


def test_one_broker_gives_one(broker, client, name, keep):
    keep(connect(broker.address, client, {})).create_topic(name, 2, {})
    assert replicas(broker.address, name) == [1, 1]


def test_a_higher_default_stands(broker, client, keep):
    log = keep(connect(broker.address, client, {}))
    config = log._broker_config()
    assert config["default.replication.factor"] == "1"
    log._broker_config = lambda: config | {"default.replication.factor": "4"}
    assert log._wanted_replicas() == 4
