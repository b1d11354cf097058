"""Opens a file of examples, whatever its format."""

import codecs
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath

from stream_svm.errors import BadUsage, Fatal
from stream_svm.extras import require
from stream_svm.files import libsvm
from stream_svm.files.lines import READABLE, Rows, as_utf8, read_blocks, split_lines, without_blanks
from stream_svm.files.roles import Request, Unlabelled, standard_fields
from stream_svm.files.table import read_table
from stream_svm.messages.faults import quote
from stream_svm.messages.times import time_zone
from stream_svm.options import Fields, ModelOptions

logger = logging.getLogger(__name__)

_SUFFIXES = {
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "csv": (".csv", ".tsv"),
    "libsvm": (".svm", ".libsvm"),
    "parquet": (".parquet",),
}
_HEAD_LINES = 20
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")


class ExampleFile:
    """A file, or standard input for "-", read as the messages that a topic would hold.

    What is wrong with the file as a whole is Fatal, and mostly found on opening it. Guesses are
    logged, once, as warnings.
    """

    def __init__(
        self,
        path: str,
        fields: Fields,
        options: ModelOptions,
        format: str | None = None,
        *,
        unlabelled: Unlabelled = "refuse",
        has_header: bool = True,
        encoding: str = "utf-8",
    ) -> None:
        if format not in (None, *_SUFFIXES):
            raise BadUsage(f"--format must be one of {', '.join(_SUFFIXES)}")
        time_zone(fields.timezone)  # An unknown one is a fault of the command, not of the file.
        self._request = Request(fields, options, unlabelled, self._notify)
        self._path, self._name = path, "standard input" if path == "-" else path
        self._has_header = has_header
        self._encoding = _codec(encoding)
        self._noticed: set[str] = set()
        with self._explained():
            self.format, blocks = self._open(format)
            batches = self._convert(blocks)
            self._opened: Iterator[Rows] | None = chain(list(islice(batches, 1)), batches)
        self.fields = {
            "jsonl": fields,
            "csv": standard_fields(fields),
            "parquet": standard_fields(fields),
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

    def _open(self, given: str | None) -> tuple[str, Iterator[Rows]]:
        """The format, and the file's lines if it has any."""
        raw = read_blocks(self._path)
        start = next(raw, b"")
        suffix = PurePath(self._path.lower().removesuffix(".gz")).suffix
        format = given or next((name for name, own in _SUFFIXES.items() if suffix in own), None)
        if format == "parquet" or start.startswith(b"PAR1\x15"):
            return "parquet", iter(())
        head, blocks = _peek(self._lines(chain([start] if start else [], raw)))
        format = format or _by_content(head)
        _refuse_misfit(format, head)
        if format == "libsvm":
            libsvm.check_fields(self._request.fields)
        return format, blocks

    def _lines(self, raw: Iterable[bytes]) -> Iterator[Rows]:
        return split_lines(raw if self._encoding == "utf-8" else as_utf8(raw, self._encoding))

    def _is_regular(self) -> bool:
        return self._path != "-" and os.path.isfile(self._path)

    def _again(self) -> Iterator[Rows]:
        return self._lines(read_blocks(self._path) if self._is_regular() else ())

    def _convert(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        if self.format == "csv":
            return read_table(blocks, self._again, self._request, self._has_header)
        if self.format == "parquet":
            if not self._is_regular() or self._path.endswith(".gz"):
                raise Fatal("Parquet is read from its end, so it cannot be piped or gzipped")
            require("pyarrow", "parquet", "Parquet")
            from stream_svm.files.parquet import read_parquet

            return read_parquet(self._path, self._request)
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


def _by_content(head: list[bytes]) -> str:
    """`head` is the first lines that are not blank."""
    if not head or head[0].lstrip().startswith((b"{", b"[")) or _are_objects(head):
        return "jsonl"
    first = next((line for line in head if not line.startswith(b"#")), b"")
    return "libsvm" if libsvm.LOOKS_LIKE.match(first) else "csv"


def _are_objects(head: list[bytes]) -> bool:
    return 2 * sum(line.lstrip().startswith(b"{") for line in head) >= len(head)


def _refuse_misfit(format: str, head: list[bytes]) -> None:
    """Refuses a start that no file of this format has."""
    first, second = [*head, b"", b""][:2]
    if _BINARY.search(first) and not _are_objects(head):
        raise Fatal(
            f"it is binary data, or text that needs an --encoding such as utf-16; {READABLE}"
        )
    if format == "jsonl" and first.strip() in (b"[", b"{", b"[{") and second:
        raise Fatal(f"it is one JSON value over many lines; {READABLE}")


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)  # Some codecs, such as base64, are not for text.
    except (LookupError, ValueError):
        raise BadUsage(
            f"--encoding: none is named {quote(encoding)}; use a name such as cp1252 or utf-16"
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _peek(blocks: Iterator[Rows]) -> tuple[list[bytes], Iterator[Rows]]:
    """The first lines that are not blank, and all the blocks again."""
    seen = []
    for rows in blocks:
        seen.append(rows)
        if head := list(islice(filter(bytes.strip, rows.values), _HEAD_LINES)):
            return head, chain(seen, blocks)
    return [], iter(seen)
