"""Topics and groups, through kafka-python's requests."""

import base64
from collections.abc import Mapping
from typing import Any

from kafka import errors
from kafka.protocol.admin import (
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteRecordsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
)
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from stream_svm.log.cluster import REQUEST_SECONDS, ClusterLog
from stream_svm.log.failures import Code
from stream_svm.log.interface import (
    EARLIEST,
    MAX_RECORD_BYTES,
    Membership,
    Partition,
    Reader,
    Span,
    Topic,
    Writer,
)
from stream_svm.log.kafka_python.admin import Admin, Send, checked
from stream_svm.log.kafka_python.client import demote_logs
from stream_svm.log.kafka_python.config import arguments
from stream_svm.log.kafka_python.consumer import KafkaPythonMember, KafkaPythonReader
from stream_svm.log.kafka_python.producer import KafkaPythonWriter

REQUEST_MS = int(REQUEST_SECONDS * 1000)
LATEST = -1
TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4


class KafkaPythonLog(ClusterLog):
    def __init__(self, settings: Mapping[str, str]) -> None:
        super().__init__(settings)
        demote_logs()
        self._arguments = arguments(settings)
        self._admin = Admin(self._arguments)

    def bootstrap(self) -> None:
        self._admin.bootstrap(f"reach Kafka at {self._settings['bootstrap.servers']}")

    def topic(self, name: str) -> Topic | None:
        def describe(send: Send) -> Topic | None:
            (found,) = _metadata(send, name).topics
            if found.error_code == Code.UNKNOWN_TOPIC_OR_PARTITION:
                return None
            raw = found.topic_id.bytes if checked(found).topic_id else bytes(16)
            return Topic(base64.urlsafe_b64encode(raw).rstrip(b"=").decode(), len(found.partitions))

        return self._admin.ask(f"describe topic {name}", describe)

    def _create(self, name: str, partitions: int, replicas: int, config: Mapping[str, str]) -> None:
        topic = CreateTopicsRequest.CreatableTopic(
            name=name,
            num_partitions=partitions,
            replication_factor=replicas,
            configs=list(config.items()),
        )

        def create(send: Send) -> None:
            request = CreateTopicsRequest(topics=[topic], timeout_ms=REQUEST_MS)
            (result,) = send(request, _metadata(send, name).controller_id).topics
            if result.error_code != Code.TOPIC_ALREADY_EXISTS:
                checked(result)

        self._admin.ask(f"create topic {name}", create)

    def _grow(self, name: str, partitions: int) -> None:
        topic = CreatePartitionsRequest.CreatePartitionsTopic(
            name=name, count=partitions, assignments=None
        )

        def grow(send: Send) -> None:
            request = CreatePartitionsRequest(topics=[topic], timeout_ms=REQUEST_MS)
            (result,) = send(request, _metadata(send, name).controller_id).results
            if result.error_code != Code.INVALID_PARTITIONS:
                checked(result)

        self._admin.ask(f"add partitions to topic {name}", grow)

    def topic_config(self, name: str) -> Mapping[str, str]:
        action = f"read the configuration of topic {name}"
        return self._admin.ask(action, lambda send: _config(send, TOPIC_RESOURCE, name))

    def _broker_config(self) -> Mapping[str, str]:
        def describe(send: Send) -> dict[str, str]:
            node = send(MetadataRequest(topics=[])).brokers[0].node_id
            return _config(send, BROKER_RESOURCE, str(node), node)

        return self._admin.ask("read a broker's configuration", describe)

    def span(self, partition: Partition) -> Span:
        def offset(send: Send, leader: int, which: int) -> int:
            topic = ListOffsetsRequest.ListOffsetsTopic
            part = topic.ListOffsetsPartition(partition_index=partition.number, timestamp=which)
            request = ListOffsetsRequest(
                replica_id=-1,
                topics=[topic(name=partition.topic, partitions=[part])],
                timeout_ms=REQUEST_MS,
            )
            return int(checked(send(request, leader).topics[0].partitions[0]).offset)

        def both(send: Send) -> Span:
            leader = _leader(send, partition)
            return Span(offset(send, leader, EARLIEST), offset(send, leader, LATEST))

        return self._admin.ask(f"list the offsets of topic {partition.topic}", both)

    def _delete_records(self, partition: Partition, offset: int) -> None:
        def delete(send: Send) -> None:
            topics = [(partition.topic, [(partition.number, offset)])]
            request = DeleteRecordsRequest(topics=topics, timeout_ms=REQUEST_MS)
            checked(send(request, _leader(send, partition)).topics[0].partitions[0])

        self._admin.ask(f"delete old records of topic {partition.topic}", delete)

    def members(self, group: str) -> int:
        def count(send: Send) -> int:
            coordinator = checked(send(FindCoordinatorRequest(key=group, max_version=3)))
            (found,) = send(DescribeGroupsRequest(groups=[group]), coordinator.node_id).groups
            return 0 if found.error_code == Code.GROUP_ID_NOT_FOUND else len(checked(found).members)

        return self._admin.ask(f"describe group {group}", count)

    def join(self, group: str, topic: str) -> Membership:
        return KafkaPythonMember(self._settings, self._arguments, group, topic)

    def reader(self, positions: Mapping[Partition, int], merged: bool = False) -> Reader:
        return KafkaPythonReader(self._arguments, positions, len(positions) == 1 and not merged)

    def writer(
        self,
        transactional_id: str | None = None,
        group: str | None = None,
        batch_limit: int = MAX_RECORD_BYTES,
    ) -> Writer:
        return KafkaPythonWriter(
            self._arguments, transactional_id, group, self._batch_bytes(batch_limit)
        )

    def _disconnect(self) -> None:
        self._admin.close()


def _metadata(send: Send, topic: str) -> Any:
    topics = [MetadataRequest.MetadataRequestTopic(name=topic)]
    return send(MetadataRequest(topics=topics, allow_auto_topic_creation=False))


def _config(send: Send, resource: int, name: str, node: int | None = None) -> dict[str, str]:
    request = DescribeConfigsRequest(resources=[(resource, name, None)])
    entries = checked(send(request, node).results[0]).configs
    return {entry.name: entry.value for entry in entries if entry.value is not None}


def _leader(send: Send, partition: Partition) -> int:
    for found in checked(_metadata(send, partition.topic).topics[0]).partitions:
        if found.partition_index == partition.number:
            if found.leader_id < 0:
                raise errors.LeaderNotAvailableError
            return int(found.leader_id)
    raise errors.UnknownTopicOrPartitionError
