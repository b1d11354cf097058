"""Control records: what an operator asks of every shard. Each applies them once, in order."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from stream_svm.log.interface import Outgoing, Partition, Record, same_topic
from stream_svm.model.storage.forms import reading
from stream_svm.state.archive import Archive
from stream_svm.state.frames import Assembler, Kind, decode_chunk, encode_frame


class Control(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    lineage: str
    """The id of the state topic. It keeps out what an earlier model of the same name left."""
    action: Literal["rollback", "pause", "resume", "forget"]
    model: bytes = b""
    """To roll back to."""
    field: str = ""
    value: str = ""
    """To forget."""

    def addressed_to(self, partition: Partition) -> Outgoing:
        records = encode_frame(Kind.CONTROL, 0, [msgspec.msgpack.encode(self)])
        return Outgoing(partition.topic, records, partition=partition.number)


def read_controls(
    records: Iterable[Record], assembler: Assembler, lineage: str
) -> Iterator[tuple[Control, int]]:
    """Each of the model's control records that the records complete, with the offset past it."""
    for record in records:
        chunk = decode_chunk(record)
        if part := assembler.add(chunk, record):
            with reading(f"a control record in {record.topic}"):
                if chunk.kind == Kind.ARCHIVE:  # How format 1 asked for a rollback.
                    archive = msgspec.msgpack.decode(part, type=Archive)
                    control = Control(archive.lineage, "rollback", archive.model)
                else:
                    control = msgspec.msgpack.decode(part, type=Control)
            if same_topic(control.lineage, lineage):
                yield control, record.offset + 1
