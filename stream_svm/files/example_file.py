"""Opens a file of examples."""

import gzip
from collections.abc import Iterator

from stream_svm.errors import Fatal
from stream_svm.files.lines import Rows, read_lines, without_blanks
from stream_svm.options import Fields, ModelOptions


class ExampleFile:
    def __init__(
        self, path: str, fields: Fields, options: ModelOptions, format: str | None = None
    ) -> None:
        self._path = path
        self.fields = fields

    def batches(self) -> Iterator[Rows]:
        try:
            with open(0 if self._path == "-" else self._path, "rb") as raw:
                stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
                yield from map(without_blanks, read_lines(stream))
        except (OSError, EOFError) as error:
            raise Fatal(f"cannot read {self._path}: {error}") from None
