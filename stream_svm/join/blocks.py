"""A block is a run of rows on disk: the rows, padded to BLOCK_ROWS, and then their payloads."""

from collections.abc import Iterator

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.join.rows import ROW, Rows
from stream_svm.model.storage.table import opaque

BLOCK_ROWS = 32
_HEAD_BYTES = BLOCK_ROWS * ROW.itemsize


def block_starts(numbers: Ints, segment_starts: Ints) -> Ints:
    """A block starts at each multiple of BLOCK_ROWS, and wherever a segment does."""
    segments = segment_starts[segment_starts.searchsorted(numbers, "right") - 1]
    starts: Ints = np.maximum(numbers - numbers % BLOCK_ROWS, segments)
    return starts


def make_blocks(new: Rows, firsts: Ints) -> Iterator[bytes]:
    """Splits the rows into blocks. `firsts` has the position of each block's first row."""
    bounds, payloads = np.append(firsts, len(new.rows)), ByteStrings.gathered([new.payloads])
    heads, data = opaque(new.rows).tobytes(), payloads.data.data
    ends = np.append(payloads.starts, len(data))[bounds].tolist()
    head_ends = (bounds * ROW.itemsize).tolist()
    for i in range(len(firsts)):
        head = heads[head_ends[i] : head_ends[i + 1]].ljust(_HEAD_BYTES, b"\0")
        yield head + data[ends[i] : ends[i + 1]]


def rows_in(blocks: list[bytes]) -> Records:
    """The rows of these blocks, padding included: BLOCK_ROWS for each block."""
    return np.frombuffer(b"".join([memoryview(block)[:_HEAD_BYTES] for block in blocks]), ROW)


def payloads_in(blocks: list[bytes]) -> ByteStrings:
    sizes = rows_in(blocks)["size"].astype(np.int64)
    starts = sizes.cumsum() - sizes + _HEAD_BYTES * (1 + np.arange(len(sizes)) // BLOCK_ROWS)
    return ByteStrings(b"".join(blocks), starts, sizes)


def without_payloads(block: bytes, places: Ints) -> bytes:
    rows = np.frombuffer(bytearray(block[:_HEAD_BYTES]), ROW)
    kept = np.repeat(~np.isin(np.arange(BLOCK_ROWS), places), rows["size"])
    rows["size"][places] = 0
    return opaque(rows).tobytes() + np.frombuffer(block, np.uint8)[_HEAD_BYTES:][kept].tobytes()
