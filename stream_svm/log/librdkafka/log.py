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
from stream_svm.log.librdkafka.consumer import LibrdkafkaMember, LibrdkafkaReader
from stream_svm.log.librdkafka.producer import LibrdkafkaWriter


class LibrdkafkaLog(ClusterLog):
    def __init__(self, settings: Mapping[str, str]) -> None:
        super().__init__(settings)
        # A request whose connection fails just times out. Only this callback learns the cause.
        connection_errors: deque[KafkaError] = deque(maxlen=1)

        def record_error(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                connection_errors.append(error)

        self._connection_errors = connection_errors
        self._new_admin = partial(make, AdminClient, settings, required={"error_cb": record_error})
        self._admin: AdminClient | None = self._new_admin()

    def bootstrap(self) -> None:
        action = f"reach Kafka at {self._settings['bootstrap.servers']}"
        answer = self._client().describe_cluster(request_timeout=REQUEST_SECONDS)
        while not wait([answer], 0.05).done:
            self._client().poll(0)
            for error in self._connection_errors:
                _raise_if_refused(error, action)
        self._result(answer, action)

    def topic(self, name: str) -> Topic | None:
        found = self._ask(
            f"describe topic {name}",
            AdminClient.describe_topics,
            TopicCollection([name]),
            ignored_code=Code.UNKNOWN_TOPIC_OR_PARTITION,
        )
        if found is None:
            return None
        url_safe_id = str(found.topic_id).replace("+", "-").replace("/", "_")
        return Topic(url_safe_id, len(found.partitions))

    def _create(self, name: str, partitions: int, replicas: int, config: Mapping[str, str]) -> None:
        self._ask(
            f"create topic {name}",
            AdminClient.create_topics,
            [NewTopic(name, partitions, replicas, config=dict(config))],
            ignored_code=Code.TOPIC_ALREADY_EXISTS,
        )

    def _grow(self, name: str, partitions: int) -> None:
        self._ask(
            f"add partitions to topic {name}",
            AdminClient.create_partitions,
            [NewPartitions(name, partitions)],
            ignored_code=Code.INVALID_PARTITIONS,
        )

    def topic_config(self, name: str) -> Mapping[str, str]:
        action = f"read the configuration of topic {name}"
        return self._config(action, ConfigResource(ConfigResource.Type.TOPIC, name))

    def _broker_config(self) -> Mapping[str, str]:
        action = "read a broker's configuration"
        answer = self._client().describe_cluster(request_timeout=REQUEST_SECONDS)
        node = self._result(answer, action).nodes[0]
        return self._config(action, ConfigResource(ConfigResource.Type.BROKER, str(node.id)))

    def _config(self, action: str, resource: ConfigResource) -> dict[str, str]:
        entries = self._ask(action, AdminClient.describe_configs, [resource])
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
                ignored_code=Code.GROUP_ID_NOT_FOUND,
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
        action: str,
        method: Callable[..., Mapping[Any, Future[Any]]],
        request: object,
        ignored_code: Code | None = None,
        **options: object,
    ) -> Any:
        """The answer to a request about one thing, or None if it fails with `ignored_code`."""

        def attempt() -> Any:
            asked = id(self._admin)  # A reference in a traceback would keep its threads alive.
            try:
                answers = method(
                    self._client(), request, request_timeout=REQUEST_SECONDS, **options
                )
                (answer,) = answers.values()
                return self._result(answer, action, ignored_code)
            except ValueError as error:
                raise Fatal(f"cannot {action}: {error}") from error
            except Unavailable:
                # This client would keep its stale metadata for many minutes, so make a new one.
                if self._admin is not None and id(self._admin) == asked:
                    self._admin = self._new_admin()
                raise

        started = time.monotonic()
        try:
            return attempt()
        except Unavailable:
            if time.monotonic() - started > REQUEST_SECONDS / 2:  # A retry would be as slow.
                raise
            return attempt()

    def _await(self, answer: Future[Any]) -> None:
        """Refreshes the metadata while it waits, or the client would keep asking a dead broker."""
        deadline = time.monotonic() + REQUEST_SECONDS + 1
        while not wait([answer], 0.5).done and time.monotonic() < deadline:
            with suppress(KafkaException):
                self._client().list_topics("__consumer_offsets", 0.5)

    def _result(self, answer: Future[Any], action: str, ignored_code: Code | None = None) -> Any:
        self._await(answer)
        self._client().poll(0)
        connection_errors = [error.str() for error in self._connection_errors.copy()]
        try:
            result = answer.result(0)
        except TimeoutError:
            raise Unavailable(f"cannot {action}: no answer") from None
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() == ignored_code:
                return None
            if error.code() == KafkaError._TIMED_OUT and connection_errors:
                raise Unavailable(f"cannot {action}: {connection_errors[0]}") from exception
            raise translate(error, action) from exception
        self._connection_errors.clear()
        return result


def _raise_if_refused(error: KafkaError, action: str) -> None:
    if error.code() == KafkaError._AUTHENTICATION:
        raise failure(Code.SASL_AUTHENTICATION_FAILED, action, error.str())
    if error.code() == KafkaError._SSL or "SSL routines" in error.str():
        raise Fatal(f"cannot {action}: {TLS_ADVICE} ({error.str()})")
