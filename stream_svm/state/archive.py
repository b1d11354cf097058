"""Past models in the history topic."""

from collections.abc import Iterable, Iterator

import msgspec

from stream_svm.log.interface import Record
from stream_svm.model import Model
from stream_svm.model.storage.forms import reading
from stream_svm.state.frames import Assembler, Kind, decode_chunk, encode_frame


class Archive(msgspec.Struct, forbid_unknown_fields=True):
    lineage: str
    """The id of the state topic. It keeps out what an earlier model of the same name left."""
    time: float
    step: int
    hinge_loss: float
    zero_one_loss: float
    model: bytes

    @classmethod
    def of(cls, model: Model, lineage: str, time: float) -> "Archive":
        report = model.report()
        losses = report.recent_hinge_loss, report.recent_zero_one_loss
        return cls(lineage, time, report.step, *losses, model.snapshot(with_history=False))

    def records(self) -> Iterator[bytes]:
        return encode_frame(Kind.ARCHIVE, self.step, [msgspec.msgpack.encode(self)])


def read_archives(records: Iterable[Record]) -> Iterator[Archive]:
    assembler = Assembler()
    for record in records:
        if part := assembler.add(decode_chunk(record), record):
            with reading(f"an archive in {record.topic}"):
                archive = msgspec.msgpack.decode(part, type=Archive)
            yield archive
