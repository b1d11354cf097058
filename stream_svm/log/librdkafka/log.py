"""Topics and groups, through librdkafka's admin client."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from typing import Any

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from stream_svm.errors import Fatal, Unavailable
from stream_svm.log.cluster import REQUEST_SECONDS, ClusterLog
from stream_svm.log.failures import TLS_ADVICE, Code, failure
from stream_svm.log.interface import (
    MAX_RECORD_BYTES,
    Membership,
    Partition,
    Reader,
    Span,
    Topic,
    Writer,
)
from stream_svm.log.librdkafka.client import make, translate
from stream_svm.log.librdkafka.membership import LibrdkafkaMember
from stream_svm.log.librdkafka.reader import LibrdkafkaReader
from stream_svm.log.librdkafka.writer import LibrdkafkaWriter


class LibrdkafkaLog(ClusterLog):
    def __init__(self, settings: Mapping[str, str]) -> None:
        super().__init__(settings)
        # A request only ever times out. Why its connection failed is told to this callback.
        troubles: deque[KafkaError] = deque(maxlen=1)

        def note(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                troubles.append(error)

        self._troubles = troubles
        self._new_admin = partial(make, AdminClient, settings, required={"error_cb": note})
        self._admin: AdminClient | None = self._new_admin()

    def greet(self) -> None:
        doing = f"reach Kafka at {self._settings['bootstrap.servers']}"
        answer = self._client().describe_cluster(request_timeout=REQUEST_SECONDS)
        while not wait([answer], 0.05).done:
            self._client().poll(0)
            for trouble in self._troubles:
                _raise_if_refused(trouble, doing)
        self._result(answer, doing)

    def topic(self, name: str) -> Topic | None:
        found = self._ask(
            f"describe topic {name}",
            AdminClient.describe_topics,
            TopicCollection([name]),
            harmless=Code.UNKNOWN_TOPIC_OR_PARTITION,
        )
        if found is None:
            return None
        spelled_as_in_java = str(found.topic_id).replace("+", "-").replace("/", "_")
        return Topic(spelled_as_in_java, len(found.partitions))

    def _create(self, name: str, partitions: int, replicas: int, config: Mapping[str, str]) -> None:
        self._ask(
            f"create topic {name}",
            AdminClient.create_topics,
            [NewTopic(name, partitions, replicas, config=dict(config))],
            harmless=Code.TOPIC_ALREADY_EXISTS,
        )

    def _grow(self, name: str, partitions: int) -> None:
        self._ask(
            f"add partitions to topic {name}",
            AdminClient.create_partitions,
            [NewPartitions(name, partitions)],
            harmless=Code.INVALID_PARTITIONS,
        )

    def topic_config(self, name: str) -> Mapping[str, str]:
        doing = f"read the configuration of topic {name}"
        return self._config(doing, ConfigResource(ConfigResource.Type.TOPIC, name))

    def _broker_config(self) -> Mapping[str, str]:
        doing = "read a broker's configuration"
        answer = self._client().describe_cluster(request_timeout=REQUEST_SECONDS)
        node = self._result(answer, doing).nodes[0]
        return self._config(doing, ConfigResource(ConfigResource.Type.BROKER, str(node.id)))

    def _config(self, doing: str, resource: ConfigResource) -> dict[str, str]:
        entries = self._ask(doing, AdminClient.describe_configs, [resource])
        return {key: entry.value for key, entry in entries.items() if entry.value is not None}

    def span(self, partition: Partition) -> Span:
        earliest, latest = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
        return Span(self._offset(partition, earliest), self._offset(partition, latest))

    def _offset(self, partition: Partition, which: OffsetSpec) -> int:
        found = self._ask(
            f"list the offsets of topic {partition.topic}",
            AdminClient.list_offsets,
            {TopicPartition(*partition): which},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
        )
        return int(found.offset)

    def _delete_records(self, partition: Partition, offset: int) -> None:
        self._ask(
            f"delete old records of topic {partition.topic}",
            AdminClient.delete_records,
            [TopicPartition(*partition, offset)],
            operation_timeout=REQUEST_SECONDS - 1,
        )

    def members(self, group: str) -> int:
        # A client that has asked before would keep asking a coordinator that has since moved.
        # If the old one is dead, `_ask` renews the client only after this request has failed.
        with closing(LibrdkafkaLog(self._settings)) as fresh:
            found = fresh._ask(
                f"describe group {group}",
                AdminClient.describe_consumer_groups,
                [group],
                harmless=Code.GROUP_ID_NOT_FOUND,
            )
        return len(found.members) if found else 0

    def join(self, group: str, topic: str) -> Membership:
        return LibrdkafkaMember(self._settings, group, topic)

    def reader(self, positions: Mapping[Partition, int], merged: bool = False) -> Reader:
        return LibrdkafkaReader(self._settings, positions, len(positions) == 1 and not merged)

    def writer(
        self,
        transactional_id: str | None = None,
        group: str | None = None,
        batch_limit: int = MAX_RECORD_BYTES,
    ) -> Writer:
        return LibrdkafkaWriter(
            self._settings, transactional_id, group, self._batch_bytes(batch_limit)
        )

    def _disconnect(self) -> None:
        self._admin = None  # The client stops when its last reference goes.

    def _client(self) -> AdminClient:
        admin = self._admin
        if admin is None:
            raise Unavailable("the connection to Kafka is closed")
        return admin

    def _ask(
        self,
        doing: str,
        method: Callable[..., Mapping[Any, Future[Any]]],
        request: object,
        harmless: Code | None = None,
        **options: object,
    ) -> Any:
        """The answer to a request about one thing, or None if it fails with `harmless`."""

        def attempt() -> Any:
            asked = id(self._admin)  # Held in a traceback, the client would keep its threads.
            try:
                answers = method(
                    self._client(), request, request_timeout=REQUEST_SECONDS, **options
                )
                (answer,) = answers.values()
                return self._result(answer, doing, harmless)
            except ValueError as error:
                raise Fatal(f"cannot {doing}: {error}") from error
            except Unavailable:
                # For many minutes, this client would go by the same old leaders and partitions.
                if self._admin is not None and id(self._admin) == asked:
                    self._admin = self._new_admin()
                raise

        started = time.monotonic()
        try:
            return attempt()
        except Unavailable:
            if time.monotonic() - started > REQUEST_SECONDS / 2:  # No answer, not a stale question.
                raise
            return attempt()

    def _await(self, answer: Future[Any]) -> None:
        """Most requests go to one broker, however long it has been dead. Metadata names another."""
        deadline = time.monotonic() + REQUEST_SECONDS + 1
        while not wait([answer], 0.5).done and time.monotonic() < deadline:
            with suppress(KafkaException):
                self._client().list_topics("__consumer_offsets", 0.5)

    def _result(self, answer: Future[Any], doing: str, harmless: Code | None = None) -> Any:
        self._await(answer)
        self._client().poll(0)
        troubles = [trouble.str() for trouble in self._troubles.copy()]
        try:
            result = answer.result(0)
        except TimeoutError:
            raise Unavailable(f"cannot {doing}: no answer") from None
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() == harmless:
                return None
            if error.code() == KafkaError._TIMED_OUT and troubles:
                raise Unavailable(f"cannot {doing}: {troubles[0]}") from exception
            raise translate(error, doing) from exception
        self._troubles.clear()
        return result


def _raise_if_refused(trouble: KafkaError, doing: str) -> None:
    if trouble.code() == KafkaError._AUTHENTICATION:
        raise failure(Code.SASL_AUTHENTICATION_FAILED, doing, trouble.str())
    if trouble.code() == KafkaError._SSL or "SSL routines" in trouble.str():
        raise Fatal(f"cannot {doing}: {TLS_ADVICE} ({trouble.str()})")
