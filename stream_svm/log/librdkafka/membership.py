"""A librdkafka consumer that sits in the group and reads nothing."""

from confluent_kafka import Consumer, TopicPartition

from stream_svm.errors import Fatal
from stream_svm.log.cluster import close_promptly
from stream_svm.log.librdkafka.client import make, translate, translated
from stream_svm.log.membership import GroupMember

TUNING = {"topic.metadata.refresh.interval.ms": 5000}  # How soon added partitions are dealt out.


class LibrdkafkaMember(GroupMember):
    def _attend(self, client_id: str) -> None:
        required = {
            "client.id": client_id,
            "group.id": self._group,
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
            "enable.auto.commit": False,
        }
        consumer = make(Consumer, self._settings, tuning=TUNING, required=required)
        try:
            with translated(self._doing):
                consumer.subscribe(
                    [self._topic],
                    on_assign=self._on_assign,
                    on_revoke=lambda *_: self._revoked(),
                    on_lost=self._on_lost,
                )
                while self._seated():
                    self._listen(consumer)
        finally:
            close_promptly(consumer.close)

    def _listen(self, consumer: Consumer) -> None:
        event = consumer.poll(0.1)
        if event is not None and (error := event.error()):
            failure = translate(error, self._doing)
            if isinstance(failure, Fatal) or error.fatal():
                raise failure

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])  # The share is ours all the same, and nothing is fetched.
        self._assigned(partition.partition for partition in partitions)

    def _on_lost(self, consumer: Consumer, _: list[TopicPartition]) -> None:
        self._expelled()
        consumer.unsubscribe()  # Or it would join again at once, under its old, senior id.
