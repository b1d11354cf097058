"""All that stream-svm asks of Kafka. Every adapter passes tests/log/test_contract.py.

Adapters raise only the types in `stream_svm.errors`, and no call blocks without a time limit.
A `Log` may be used from several threads; what it hands out, from one thread at a time.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import repeat
from typing import NamedTuple, Protocol

from stream_svm.errors import Fatal

Header = tuple[str, bytes | None]
Headers = Sequence[Header]

EARLIEST = -2
"""As a reader's position: the first offset that the partition still holds."""

MAX_RECORD_BYTES = 8 * 1024 * 1024
"""The largest record that a writer sends, if the topic's `max.message.bytes` allows it."""

NO_EPOCH = -1
NO_TOPIC_ID = "A" * 22
"""Sixteen zero bytes, which is what a cluster without topic ids gives for every topic."""


class Partition(NamedTuple):
    topic: str
    number: int


class Topic(NamedTuple):
    id: str
    """Changes when the topic is deleted and created again. Every adapter encodes it alike."""
    partitions: int


def same_topic(first_id: str, second_id: str) -> bool:
    """Only two real ids can show that a topic was recreated: an upgraded cluster gains ids."""
    return first_id == second_id or NO_TOPIC_ID in (first_id, second_id)


class Span(NamedTuple):
    start: int
    end: int
    """The high watermark."""


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None


class RecordBatch(NamedTuple):
    """Records of one partition and one leader epoch, in order, as columns."""

    partition: Partition
    offsets: Sequence[int]
    timestamps: Sequence[int]
    """Milliseconds since 1970. Negative for a record that has none."""
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Iterable[Header] | None]
    leader_epoch: int = NO_EPOCH
    """The epoch of the leader that wrote the records. It rises with each election."""


def records_of(batches: Iterable[RecordBatch]) -> list[Record]:
    """One object for each record, for topics that hold few."""
    return [
        Record._make([*batch.partition, *row, list(headers) if headers else None])
        for batch in batches
        for *row, headers in zip(*batch[1:-1], strict=True)
    ]


class Outgoing(NamedTuple):
    """Records for one topic, as columns. They may be lazy: a writer holds few at a time."""

    topic: str
    values: Iterable[bytes | None]
    keys: Iterable[bytes | None] | None = None
    headers: Iterable[Headers] | None = None
    partition: int | None = None
    """If None, the key picks it, as in Kafka's Java producer."""
    timestamps: Iterable[int] | None = None
    """Milliseconds since 1970, above 0. If None, the present."""

    def rows(self) -> Iterator[tuple[bytes | None, bytes | None, Headers, int | None]]:
        """Each record's key, value, headers and timestamp."""
        return zip(
            repeat(None) if self.keys is None else self.keys,
            self.values,
            repeat(()) if self.headers is None else self.headers,
            repeat(None) if self.timestamps is None else self.timestamps,
            strict=False,
        )


class Reader(Protocol):
    """Reads the committed records of fixed partitions."""

    def poll(self, limit: int, timeout: float = 0.0) -> Sequence[RecordBatch]:
        """Up to `limit` records, in batches that are not empty. Raises OffsetGone, never skips."""

    def pause(self, partitions: Set[Partition]) -> None:
        """Stops fetching these and resumes all others. What is already here may still come."""

    def caught_up(self) -> Set[Partition]:
        """The partitions in which all that can be read has been polled, as last heard.

        Unlike `lag`, it does not count what an open transaction holds back.
        """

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
    """A member of a consumer group, which divides one topic's partition numbers among members."""

    def owned(self) -> frozenset[int] | None:
        """This member's assignment, without blocking. None before it has one, or once it is lost.

        During a rebalance the earlier assignment stands. Older members are served first,
        so a newcomer never takes a lone partition from a live member.
        """

    def close(self) -> None:
        """Leaves the group at once."""


class Log(Protocol):
    @property
    def record_limit(self) -> int:
        """The most bytes that the client's settings let a writer send in one record."""

    def topic(self, name: str) -> Topic | None:
        """Asks the cluster, so it also tells whether the cluster is there."""

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        """Returns once the topic can be used. One that already exists is left as it is."""

    def grow_topic(self, name: str, partitions: int) -> None: ...

    def topic_config(self, name: str) -> Mapping[str, str]: ...

    def span(self, partition: Partition) -> Span: ...

    def trim(self, partition: Partition, offset: int) -> None:
        """Deletes the records before `offset`. It may take seconds, and delays no other call."""

    def members(self, group: str) -> int: ...

    def join(self, group: str, topic: str) -> Membership: ...

    def reader(self, positions: Mapping[Partition, int], merged: bool = False) -> Reader:
        """A reader that is `merged` with others uses short fetches, as they wait for its answer."""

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


def config_if_allowed(log: Log, topic: str) -> Mapping[str, str]:
    """A topic's settings, or none: the rights to read and write do not include DescribeConfigs."""
    try:
        return log.topic_config(topic)
    except Fatal:
        return {}
