"""A file as numbered lines, a block at a time."""

import codecs
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from itertools import compress
from typing import NamedTuple

from stream_svm.errors import Fault, Reason
from stream_svm.limits import MAX_MESSAGE_BYTES

BLOCK_BYTES = 512 * 1024
TOO_LONG = Fault(Reason.TOO_LARGE, f"the line is longer than {MAX_MESSAGE_BYTES:,} bytes")


class Rows(NamedTuple):
    """Part of a file: `values[i]` starts on line `lines[i]`, counted from 1."""

    lines: Sequence[int]
    values: list[bytes]
    faults: dict[int, Fault]
    """Rows that could not become a message, by line number."""


def read_lines(stream: BufferedIOBase) -> Iterator[Rows]:
    """Every line, blank or not, without its ending. One that is too long is never held whole."""
    number = 1
    while block := stream.read1(BLOCK_BYTES):
        if not block.endswith(b"\n"):
            block += stream.readline(MAX_MESSAGE_BYTES + 2)
        values = block.removeprefix(codecs.BOM_UTF8 if number == 1 else b"").splitlines()
        first, number = number, number + len(values)
        faults = {}
        if values and len(values[-1]) > MAX_MESSAGE_BYTES:
            values.pop()
            faults[number - 1] = TOO_LONG
            while block and not block.endswith(b"\n"):
                block = stream.readline(BLOCK_BYTES)
        yield Rows(range(first, first + len(values)), values, faults)


def without_blanks(rows: Rows) -> Rows:
    if all(rows.values) and not any(map(bytes.isspace, rows.values)):
        return rows
    filled = list(map(bytes.strip, rows.values))
    return Rows(
        list(compress(rows.lines, filled)), list(compress(rows.values, filled)), rows.faults
    )
