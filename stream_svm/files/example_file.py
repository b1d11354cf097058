"""Opens a file of examples, whatever its format."""

import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath

from stream_svm.errors import BadUsage, Fatal
from stream_svm.files import libsvm
from stream_svm.files.lines import Rows, read_blocks, split_lines, without_blanks
from stream_svm.files.table import read_table, standard_fields
from stream_svm.messages.times import time_zone
from stream_svm.options import Fields, ModelOptions

logger = logging.getLogger(__name__)

FORMATS = ("jsonl", "csv", "libsvm")
_SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".svm": "libsvm",
    ".libsvm": "libsvm",
}
_LINES_TO_DETECT = 20
_UNREADABLE = {
    rb"BZh[1-9]1AY&SY": "it is compressed with bzip2; unpack it first, or pipe it from bzcat",
    rb"\xfd7zXZ\x00": "it is compressed with xz; unpack it first, or pipe it from xzcat",
    rb"\x28\xb5\x2f\xfd": "it is compressed with zstd; unpack it first, or pipe it from zstdcat",
    rb"PK\x03\x04": "it is a zip archive or an Excel workbook; unpack it, or save it as CSV",
    rb"PAR1\x15": "it is Parquet; convert it to CSV or JSON Lines",
}
"""What to say of a file that starts with these bytes."""


class ExampleFile:
    """A file, or standard input for "-", read as the messages that a topic would hold.

    What is wrong with the file as a whole is Fatal, and mostly found on opening it. A table without
    a label column is refused unless `needs_label` is false. Guesses are logged, once, as warnings.
    """

    def __init__(
        self,
        path: str,
        fields: Fields,
        options: ModelOptions,
        format: str | None = None,
        *,
        needs_label: bool = True,
    ) -> None:
        if format not in (None, *FORMATS):
            raise BadUsage(f"--format must be one of {', '.join(FORMATS)}")
        time_zone(fields.timezone)  # An unknown one is a fault of the command, not of the file.
        self._path, self._given, self._options = path, fields, options
        self._name = "standard input" if path == "-" else path
        self._needs_label = needs_label
        self._noticed: set[str] = set()
        with self._explained():
            head, blocks = _peek(split_lines(read_blocks(path)))
            _check_is_text(head)
            self.format = format or _detect(path, head)
            if self.format == "jsonl":
                _check_not_indented(head)
            if self.format == "libsvm":
                libsvm.check_fields(fields)
            batches = self._convert(blocks)
            self._opened: Iterator[Rows] | None = chain(list(islice(batches, 1)), batches)
        self.fields = {
            "jsonl": fields,
            "csv": standard_fields(fields),
            "libsvm": Fields(timezone=fields.timezone, keep=fields.keep),
        }[self.format]
        """How to decode the values: tables and LIBSVM rows become standard messages."""

    def batches(self) -> Iterator[Rows]:
        """The rows from the start of the file, a few thousand at a time."""
        opened, self._opened = self._opened, None
        with self._explained():
            if not opened and not self._is_regular():
                raise Fatal("it can be read only once; save it to a file first")
            for rows in opened or self._convert(self._again()):
                if rows.values or rows.faults:
                    yield rows

    def _is_regular(self) -> bool:
        return self._path != "-" and os.path.isfile(self._path)

    def _again(self) -> Iterator[Rows]:
        return split_lines(read_blocks(self._path) if self._is_regular() else ())

    def _convert(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        if self.format == "csv":
            return read_table(
                blocks, self._again, self._given, self._options, self._notify, self._needs_label
            )
        return map(libsvm.convert if self.format == "libsvm" else without_blanks, blocks)

    def _notify(self, notice: str) -> None:
        if notice not in self._noticed:
            self._noticed.add(notice)
            logger.warning("%s: %s", self._name, notice)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error) as error:
            raise Fatal(f"cannot read {self._name}: its gzip data is damaged: {error}") from None
        except OSError as error:
            raise Fatal(f"cannot read {self._name}: {error.strerror or error}") from None
        except Fatal as error:
            raise type(error)(f"cannot read {self._name}: {error}") from None


def _peek(blocks: Iterator[Rows]) -> tuple[list[bytes], Iterator[Rows]]:
    """The first lines that are not blank, and all the blocks again."""
    seen = []
    for rows in blocks:
        seen.append(rows)
        if head := list(islice(filter(bytes.strip, rows.values), _LINES_TO_DETECT)):
            return head, chain(seen, blocks)
    return [], iter(seen)


def _detect(path: str, head: list[bytes]) -> str:
    if format := _SUFFIXES.get(PurePath(path.lower().removesuffix(".gz")).suffix):
        return format
    objects = sum(line.lstrip().startswith(b"{") for line in head)
    if not head or head[0].lstrip().startswith((b"{", b"[")) or 2 * objects >= len(head):
        return "jsonl"
    first = next((line for line in head if not line.startswith(b"#")), b"")
    return "libsvm" if libsvm.LOOKS_LIKE.match(first) else "csv"


def _check_is_text(head: list[bytes]) -> None:
    for start, problem in _UNREADABLE.items():
        if head and re.match(start, head[0]):
            raise Fatal(problem)


def _check_not_indented(head: list[bytes]) -> None:
    if (
        len(head) > 1
        and head[0].strip() in (b"[", b"{", b"[{")
        and head[1].startswith((b" ", b"\t"))
    ):
        raise Fatal("it is indented JSON, but JSON Lines has one whole object on each line")
