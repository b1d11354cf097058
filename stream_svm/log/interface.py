"""All that stream-svm asks of Kafka. Every adapter passes tests/log/test_contract.py.

Adapters raise only the types in `stream_svm.errors`, and no call blocks without a time limit.
A `Log` may be used from several threads; what it hands out, from one thread at a time.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

Headers = Sequence[tuple[str, bytes]]

EARLIEST = -2
"""As a reader's position: the first offset that the partition still holds."""

MAX_RECORD_BYTES = 8 * 1024 * 1024
"""The largest record that a writer sends, if the topic's `max.message.bytes` allows it."""


class Partition(NamedTuple):
    topic: str
    number: int


class Topic(NamedTuple):
    id: str
    """Changes when the topic is deleted and created again. Every adapter spells it alike."""
    partitions: int


class Span(NamedTuple):
    start: int
    end: int
    """The high watermark."""


class Record(Protocol):
    """Shaped like librdkafka's message, so that the fast adapter converts nothing."""

    def topic(self) -> str: ...
    def partition(self) -> int: ...
    def offset(self) -> int: ...
    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> Headers | None: ...
    def timestamp(self) -> tuple[int, int]:
        """The kind of timestamp, and milliseconds since 1970."""


class Outgoing(NamedTuple):
    """Records for one topic, as columns. They may be lazy: a writer holds few at a time."""

    topic: str
    values: Iterable[bytes | None]
    keys: Iterable[bytes | None] | None = None
    headers: Iterable[Headers] | None = None
    partition: int | None = None
    """If None, the key picks it, as in Kafka's Java producer."""


class Reader(Protocol):
    """Reads the committed records of fixed partitions."""

    def poll(self, limit: int, timeout: float = 0.0) -> Sequence[Record]:
        """Up to `limit` records. Raises OffsetGone rather than skip any."""

    def lag(self) -> Mapping[Partition, int | None]:
        """Offsets left to read, as last heard from the broker; None until it has been heard.

        It makes no request, and reaches 0 even where a partition ends in a commit marker or an
        aborted transaction.
        """

    def positions(self) -> Mapping[Partition, int]:
        """Each partition's next offset: past all that was polled, and any markers after it."""

    def close(self) -> None: ...


class Writer(Protocol):
    def commit(self, records: Iterable[Outgoing], offsets: Mapping[Partition, int]) -> None:
        """Writes the records and the group's offsets: all or nothing, if transactional.

        After any error the outcome is unknown, and the writer can only be closed.
        """

    def close(self) -> None: ...


class Membership(Protocol):
    """A seat in a consumer group, which divides one topic's partition numbers among members."""

    def owned(self) -> frozenset[int] | None:
        """This member's share, without blocking. None before it has one, or once it is lost.

        During a rebalance the earlier share stands. Members that joined first are served first,
        so a newcomer never takes a lone partition from a live member.
        """

    def close(self) -> None:
        """Leaves the group at once."""


class Log(Protocol):
    def topic(self, name: str) -> Topic | None:
        """Asks the cluster, so it also tells whether the cluster is there."""

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        """Returns once the topic can be used. One that already exists is left as it is."""

    def grow_topic(self, name: str, partitions: int) -> None: ...

    def topic_config(self, name: str) -> Mapping[str, str]: ...

    def span(self, partition: Partition) -> Span: ...

    def trim(self, partition: Partition, offset: int) -> None:
        """Deletes the records before `offset`."""

    def members(self, group: str) -> int: ...

    def join(self, group: str, topic: str) -> Membership: ...

    def reader(self, positions: Mapping[Partition, int]) -> Reader: ...

    def writer(
        self,
        transactional_id: str | None = None,
        group: str | None = None,
        batch_limit: int = MAX_RECORD_BYTES,
    ) -> Writer:
        """With an id, it first fences the id's earlier writer and settles its transaction.

        `batch_limit` is the least `max.message.bytes` of its topics, which bounds a whole batch.
        """

    def close(self) -> None: ...
