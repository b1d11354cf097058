"""A file as numbered lines, a block at a time."""

import codecs
import gzip
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

from stream_svm.errors import Fatal, Fault, Reason
from stream_svm.limits import MAX_MESSAGE_BYTES
from stream_svm.messages.faults import cause

READABLE = (
    "the formats that can be read are CSV, TSV, JSON Lines (one whole object on each line) and "
    "LIBSVM, each plain or gzipped, and Parquet"
)
BLOCK_BYTES = 512 * 1024
TOO_LONG = Fault(Reason.TOO_LARGE, f"the line is longer than {MAX_MESSAGE_BYTES:,} bytes")


class Rows(NamedTuple):
    """Part of a file: `values[i]` starts on line `lines[i]`, counted from 1."""

    lines: Sequence[int]
    values: list[bytes]
    faults: dict[int, Fault]
    """Rows that could not become a message, by line number."""


def read_blocks(path: str) -> Iterator[bytes]:
    """The bytes of a file, unzipped. A pipe's are passed on as they arrive."""
    piped = path == "-"
    with open(sys.stdin.fileno() if piped else path, "rb", closefd=not piped) as file:
        read = gzip.GzipFile(fileobj=file).read if file.peek(1)[:1] == b"\x1f" else file.read1
        yield from iter(partial(read, BLOCK_BYTES), b"")


def as_utf8(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(blocks, encoding))
    except UnicodeError as error:
        raise Fatal(f"it is not {encoding} text ({cause(error)}); see --encoding") from None


def split_lines(blocks: Iterable[bytes]) -> Iterator[Rows]:
    """Every line, blank or not, without its ending. One that is too long is never held whole."""
    number, tail, cut = 1, b"", False
    for block in chain(blocks, [b""]):
        data = tail + block
        # A carriage return at the very end may be the first half of CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1 if block else len(data)
        values, tail = data[:end].splitlines(), data[end:]
        if values:
            faults = {}
            if cut or len(values[0]) > MAX_MESSAGE_BYTES:
                values[0], faults, cut = b"", {number: TOO_LONG}, False
            if number == 1:
                values[0] = values[0].removeprefix(codecs.BOM_UTF8)
            yield Rows(range(number, number + len(values)), values, faults)
            number += len(values)
        if len(tail) > MAX_MESSAGE_BYTES + 1:
            tail, cut = tail[-1:], True


def without_blanks(rows: Rows) -> Rows:
    if all(rows.values) and not any(map(bytes.isspace, rows.values)):
        return rows
    filled = list(map(bytes.strip, rows.values))
    lines, values = compress(rows.lines, filled), compress(rows.values, filled)
    return Rows(list(lines), list(values), rows.faults)
