"""All that one shard must remember, and its two encodings: the snapshot and the delta."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from stream_svm.join.clock import Clock
from stream_svm.join.format2 import Tables
from stream_svm.join.waiting import Marks, Waiting
from stream_svm.limits import NO_TIME
from stream_svm.model import Model
from stream_svm.model.checkpoint import image_of
from stream_svm.model.learner.explain import strongest
from stream_svm.model.report import busiest_tenants
from stream_svm.model.storage.forms import reading
from stream_svm.pipeline.timeline import Timeline
from stream_svm.state.frames import Kind, encode_frame

_STRONGEST_FEATURES = 20
_MOST_JOURNAL_SECONDS = 30.0
_BYTES_OF_UNKNOWN_LENGTH = b"\xc6\0\0\0\0"
"""MessagePack's header for bytes: a marker, and a length of four bytes."""


class Position(msgspec.Struct, forbid_unknown_fields=True):
    """How far a shard has read an input topic: the next offset of each of its partitions."""

    topic_id: str
    offsets: dict[int, int] = msgspec.field(default_factory=dict)
    leader_epochs: dict[int, int] = msgspec.field(default_factory=dict)
    """Of the last record before each offset, where one has been read."""
    timelines: dict[int, Timeline] = msgspec.field(default_factory=dict)
    """As of each offset, where a time has been judged."""
    published: dict[int, int] = msgspec.field(default_factory=dict)
    """After a promotion: the model that was replaced has published all before these offsets."""


class Forgotten(msgspec.Struct, forbid_unknown_fields=True):
    """A value that older models in the history may still hold, and a rollback must leave out."""

    field: str
    value: str
    time: float
    last_archive: int
    """Where the last of those starts."""


class Fork(msgspec.Struct, forbid_unknown_fields=True):
    """Where a model was copied from."""

    source: str
    offsets: dict[int, int]
    """The source's later predictions are past these offsets of its output."""


class Head(msgspec.Struct, forbid_unknown_fields=True):
    """The small part of the state, which every delta and snapshot carries whole."""

    shard: int
    shards: int
    sequence: int = 0
    writer: bytes = b""
    """The nonce of the writer that made this commit."""
    inputs: dict[str, Position] = msgspec.field(default_factory=dict)
    exchange: dict[int, int] = msgspec.field(default_factory=dict)
    """The next offset to read of each other shard's changes."""
    epoch: int = 0
    """The offset just past the last rollback or `forget`. Changes from before it are dropped."""
    obeyed: int = 0
    """The offset just past the last control record applied, if that is after `epoch`."""
    paused: bool = False
    snapshots_owed: int = 0
    """Two new snapshots let a trim remove all that the state held before them."""
    forgotten: list[Forgotten] = msgspec.field(default_factory=list)
    archives: list[int] = msgspec.field(default_factory=list)
    """Where each model kept in the history starts. Shard 0 alone writes them."""
    archived_step: int = -1
    archived_at: float = 0.0
    archive_gap: float = 0.0
    labels_lost_before: int = NO_TIME
    """Labels from before this event time were deleted unread."""
    merged: dict[int, int] = msgspec.field(default_factory=dict)
    """The sequence number of each other shard's last commit that has been merged."""
    reads: tuple[str, ...] = ()
    output: str = ""
    """The topics of the last command. `inputs` has those of earlier commands too."""
    fork: Fork | None = None
    promoted: dict[str, float] = msgspec.field(default_factory=dict)
    """The challengers that this shard has become, and when."""

    @property
    def next_control(self) -> int:
        return max(self.epoch, self.obeyed)


class _FirstPart(msgspec.Struct, forbid_unknown_fields=True):
    """A frame's only part. Up to format 2 it had no marks, and waiting rows followed it."""

    head: Head
    model: bytes
    clock: Clock = msgspec.field(default_factory=Clock)
    marks: Marks | None = None


def _decode(part: bytes) -> _FirstPart:
    with reading("a shard's state"):
        return msgspec.msgpack.decode(part, type=_FirstPart)


@dataclass
class ShardState:
    head: Head
    model: Model
    waiting: Waiting = field(default_factory=Waiting)
    """Once restored it has only its marks, until a store of its rows is attached."""

    @classmethod
    def from_snapshot(cls, first_part: bytes) -> "ShardState":
        first = _decode(first_part)
        state = cls(first.head, Model.from_snapshot(first.model))
        state._take_marks(first)
        return state

    def apply_delta(self, parts: Sequence[bytes]) -> None:
        first = _decode(parts[0])
        self.head = first.head
        self.model.apply_delta(first.model)
        self._take_marks(first)
        for page in parts[1:]:
            self.apply_format2_page(page)

    def _take_marks(self, first: _FirstPart) -> None:
        waiting = self.waiting
        waiting.clock, waiting.marks = first.clock, first.marks or waiting.marks
        waiting.format2 = None if first.marks else waiting.format2 or Tables()

    def apply_format2_page(self, page: bytes) -> None:
        assert self.waiting.format2
        self.waiting.format2.apply(page)

    def describe(self, most_tenants: int | None = None) -> dict[str, object]:
        head, facts = self.head, describe(self.model, most_tenants)
        return {"shard": head.shard, "shards": head.shards, "paused": head.paused} | facts

    @property
    def slow_to_restore(self) -> bool:
        """Journals are small, so their bytes alone would put off the next snapshot too long."""
        return self.model.checkpoint.journal_seconds > _MOST_JOURNAL_SECONDS

    def snapshot(self) -> Iterator[bytes]:
        """The records of the whole state as of now. Another thread may iterate over them."""
        self.model.checkpoint.journal_seconds = 0.0
        # The model is encoded in place, which saves a copy of it.
        encoder, first = msgspec.msgpack.Encoder(), bytearray()
        fields = msgspec.structs.asdict(self._first_part(b""))
        del fields["model"]
        encoder.encode_into(fields | {"model": msgspec.Raw(_BYTES_OF_UNKNOWN_LENGTH)}, first)
        start = len(first)
        encoder.encode_into(image_of(self.model), first, start)
        first[start - 4 : start] = (len(first) - start).to_bytes(4, "big")
        return self._frame(Kind.SNAPSHOT, first)

    def take_delta(self) -> Iterator[bytes]:
        """The records of what has changed since the last commit. Take the waiting pages first."""
        self.head.sequence += 1
        first = msgspec.msgpack.encode(self._first_part(self.model.take_delta()))
        return self._frame(Kind.DELTA, first)

    def _frame(self, kind: Kind, part: bytes | bytearray) -> Iterator[bytes]:
        """Entities shrink to less than half. Weights hardly do."""
        return encode_frame(kind, self.head.sequence, [part], compress=bool(self.model.entities))

    def _first_part(self, model: bytes) -> _FirstPart:
        assert not self.waiting.format2, "its rows would be lost"
        return _FirstPart(self.head, model, self.waiting.clock, self.waiting.marks)


def describe(model: Model, most_tenants: int | None = None) -> dict[str, object]:
    """What `/model` and `model show` tell of a model."""
    options = msgspec.to_builtins(model.options)
    options = {"lambda": options.pop("lam")} | options
    report: dict[str, object] = msgspec.to_builtins(model.report())
    report["precision_recall"] = msgspec.to_builtins(model.monitor.histogram.precision_recall())
    if model.options.per:
        tenants = msgspec.to_builtins(
            busiest_tenants(model.learner, model.options.per[0], most_tenants)
        )
        report["tenants"] = {tenant.pop("value"): tenant for tenant in tenants}
    weights = strongest(model.learner, _STRONGEST_FEATURES, model.classes.names)
    return report | {"options": options, "strongest": weights}
