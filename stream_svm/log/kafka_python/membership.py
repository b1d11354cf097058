"""A kafka-python consumer that sits in the group and reads nothing."""

from collections.abc import Mapping
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, errors
from kafka.coordinator.assignors.range import RangePartitionAssignor

from stream_svm.log.cluster import CLOSE_SECONDS, close_promptly
from stream_svm.log.kafka_python.client import make, translated
from stream_svm.log.kafka_python.internals import cluster_of, coordinator_of
from stream_svm.log.membership import GroupMember

TUNING = {"metadata_max_age_ms": 5000}  # How soon added partitions are dealt out.
POLL_MS = 100
LOOK_SECONDS = 0.25


class KafkaPythonMember(GroupMember, ConsumerRebalanceListener):  # type: ignore[misc]
    """The `on_partitions_` methods run on the client's I/O thread, so they only take notes."""

    def __init__(
        self, settings: Mapping[str, str], arguments: Mapping[str, Any], group: str, topic: str
    ) -> None:
        self._arguments = arguments
        self._rebalancing = True
        super().__init__(settings, group, topic)

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        for partition in assigned:
            self._consumer.seek(partition, 0)  # With a position, it does not look one up.
            self._consumer.pause(partition)
        self._rebalancing = False
        self._assigned(partition.partition for partition in assigned)

    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        self._rebalancing = True
        self._revoked()

    def on_partitions_lost(self, lost: set[Any]) -> None:
        self._expelled()
        raise RuntimeError("expelled")  # Or it would join again at once, under its old, senior id.

    def _attend(self, client_id: str) -> None:
        required = {
            "client_id": client_id,
            "group_id": self._group,
            "partition_assignment_strategy": [RangePartitionAssignor],
            "enable_auto_commit": False,
        }
        self._rebalancing = True
        with translated(self._doing):
            consumer = make(KafkaConsumer, self._arguments, tuning=TUNING, required=required)
            self._consumer: Any = consumer
            try:
                consumer.subscribe([self._topic], listener=self)
                self._await_partitions(cluster_of(consumer))
                while self._seated():
                    self._listen(consumer)
            finally:
                close_promptly(lambda: consumer.close(timeout_ms=CLOSE_SECONDS * 1000))

    def _await_partitions(self, cluster: Any) -> None:
        """A leader that has yet to hear of the partitions would deal everyone an empty share."""
        while self._seated() and not cluster.partitions_for_topic(self._topic):
            if self._topic in cluster.unauthorized_topics:
                raise errors.TopicAuthorizationFailedError(self._topic)
            cluster.request_update()
            self._closing.wait(LOOK_SECONDS)

    def _listen(self, consumer: Any) -> None:
        """Heartbeats go on by themselves. A poll is costly, and needed only to join again."""
        coordinator = coordinator_of(consumer)
        if coordinator.need_rejoin():
            consumer.poll(POLL_MS)
        else:
            self._closing.wait(LOOK_SECONDS)
            coordinator.poll_heartbeat()
        # Cut off from the coordinator, kafka-python keeps its share and says nothing.
        if not self._rebalancing and coordinator.heartbeat.session_timeout_expired():
            self._expelled()
