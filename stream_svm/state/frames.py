"""Frames: messages of any size, cut into checksummed records that fit any topic.

A frame is a list of parts, so that neither writer nor reader need hold a large one whole.
A snapshot or an archive may take several commits, and so may be cut short by the next of its kind.
"""

import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import chain, pairwise
from struct import Struct
from typing import NamedTuple

import numpy as np
import zstandard

from stream_svm.errors import Fatal
from stream_svm.log.interface import Record
from stream_svm.model.storage.forms import FORMAT

CHUNK_BYTES = 440_000
"""Two records fit a producer's batch."""

_MAGIC = b"SSVM"
_HEADER = Struct("<4sHBBQI")
"""Magic, format, kind, ending, sequence number, and the chunk's number within its frame."""
_COMPRESSED, _SHUFFLED = 0x80, 0x40
"""Added to the kind if the chunk's body is in Zstandard, and if it was shuffled before that."""
_SHUFFLE_WIDTH = 128
"""The bytes in an entity's record. A shuffle brings each field's values together."""
_CHECKSUM = Struct("<I")
_BODY = _HEADER.size + _CHECKSUM.size


class Kind(IntEnum):
    BARRIER = 0
    DELTA = 1
    SNAPSHOT = 2
    CHANGES = 3
    ARCHIVE = 4
    CONTROL = 5
    PAGE = 6
    LABELS = 7


class Ending(IntEnum):
    """What ends with a chunk: nothing, a part of the frame, or the whole frame."""

    NOTHING = 0
    PART = 1
    FRAME = 2


class Chunk(NamedTuple):
    kind: int
    ending: int
    sequence: int
    number: int
    body: memoryview


class Damaged(Fatal):
    def __init__(self, record: Record, problem: str) -> None:
        super().__init__(
            f"{record.topic} is damaged at partition {record.partition}, offset "
            f"{record.offset}: {problem}. See 'Damaged state' in docs/operations.md."
        )


def encode_frame(
    kind: Kind, sequence: int, parts: Iterable[bytes | bytearray], compress: bool = False
) -> Iterator[bytes]:
    number = 0
    for part, following in pairwise(chain(parts, [b""])):
        for start in range(0, len(part), CHUNK_BYTES):
            ending = Ending.NOTHING
            if start + CHUNK_BYTES >= len(part):
                ending = Ending.PART if following else Ending.FRAME
            piece = memoryview(part)[start : start + CHUNK_BYTES]
            flags, body = _compressed(piece) if compress else (0, piece)
            header = _HEADER.pack(_MAGIC, FORMAT, kind | flags, ending, sequence, number)
            yield b"".join([header, _CHECKSUM.pack(zlib.crc32(body, zlib.crc32(header))), body])
            number += 1


def _compressed(piece: memoryview) -> tuple[int, memoryview]:
    """Its flags and its body. A piece that a shuffle does not halve may be better without."""
    shuffled = zstandard.compress(_transposed(piece, (-1, _SHUFFLE_WIDTH)), 1)
    if 2 * len(shuffled) > len(piece):
        plain = zstandard.compress(piece, 1)
        if len(plain) <= len(shuffled):
            return _COMPRESSED, memoryview(plain)
    return _COMPRESSED | _SHUFFLED, memoryview(shuffled)


def _transposed(data: memoryview, shape: tuple[int, int]) -> memoryview:
    """Transposes the bytes as a matrix of that shape. Those that are left over stay at the end."""
    end = len(data) - len(data) % _SHUFFLE_WIDTH
    matrix = np.frombuffer(data[:end], np.uint8).reshape(shape)
    return memoryview(matrix.T.tobytes() + data[end:])


def decode_chunk(record: Record) -> Chunk:
    value = memoryview(record.value or b"")
    if len(value) < _BODY or value[: len(_MAGIC)] != _MAGIC:
        raise Damaged(record, "stream-svm did not write this record")
    _, format, kind, ending, sequence, number = _HEADER.unpack_from(value)
    if format > FORMAT:
        raise Fatal(
            f"{record.topic} is in format {format}, and this version reads up to format "
            f"{FORMAT}. Upgrade stream-svm."
        )
    (checksum,) = _CHECKSUM.unpack_from(value, _HEADER.size)
    if checksum != zlib.crc32(value[_BODY:], zlib.crc32(value[: _HEADER.size])):
        raise Damaged(record, "the checksum is wrong")
    body = memoryview(zstandard.decompress(value[_BODY:])) if kind & _COMPRESSED else value[_BODY:]
    if kind & _SHUFFLED:
        body = _transposed(body, (_SHUFFLE_WIDTH, -1))
    return Chunk(kind & ~(_COMPRESSED | _SHUFFLED), ending, sequence, number, body)


class Assembler:
    """Puts one partition's chunks together again, a part at a time."""

    def __init__(self) -> None:
        self._expected = 0
        self._bodies: list[memoryview] = []

    @property
    def mid_frame(self) -> bool:
        return self._expected > 0

    def add(self, chunk: Chunk, record: Record) -> bytes | None:
        """Returns the part that this chunk completes, if it does."""
        if chunk.number == 0 and chunk.kind in (Kind.SNAPSHOT, Kind.ARCHIVE):
            self._expected, self._bodies = 0, []
        if chunk.number != self._expected:
            raise Damaged(record, f"chunk {self._expected} of a frame is missing")
        self._expected = 0 if chunk.ending == Ending.FRAME else chunk.number + 1
        self._bodies.append(chunk.body)
        if chunk.ending == Ending.NOTHING:
            return None
        part, self._bodies = b"".join(self._bodies), []
        return part
