"""Tells of a file's rejected rows: the first few of each cause, and then a count."""

import ast
import re
import sys
from collections import Counter
from collections.abc import Mapping

import click

from stream_svm.cli.process import printable
from stream_svm.errors import Fault, Reason, shell_word

SHOWN = 10
_MOST_LABELS = 10
_UNNAMED_LABEL = re.compile(r"""label ('.*'|".*") is not 1/0""")

_CANNOT_BE_LISTED = re.compile(r",|\.\.\.")
"""A comma would part the label, and three dots show that it was cut short."""


class RejectReport:
    """`file` is named in each line, unless it is empty."""

    def __init__(self, file: str = "") -> None:
        self._start = "\r" if sys.stderr.isatty() else ""  # Writes over the progress bar.
        self._start += file and f"{printable(file)}, "
        self._counts: Counter[Reason] = Counter()
        self._labels: set[str] = set()
        self.first_cause = ""

    @property
    def lacks_a_field(self) -> bool:
        """Whether a row was rejected for a part that an option may find elsewhere."""
        return bool(self._counts.keys() & {Reason.NO_FEATURES, Reason.BAD_ID, Reason.BAD_TIME})

    def add(self, by_line: Mapping[int, Fault]) -> None:
        for line, (reason, detail) in sorted(by_line.items()):
            self._counts[reason] += 1
            self.first_cause = self.first_cause or f"Line {line}: {detail}"
            if self._counts[reason] <= SHOWN:
                self._say(f"line {line}: {reason}: {detail}")
            if len(self._labels) <= _MOST_LABELS and (found := _UNNAMED_LABEL.match(detail)):
                self._labels.add(ast.literal_eval(found[1]))

    def finish(self, some_usable: bool = False) -> None:
        """Print the counts. With `some_usable`, not all labels were seen, so none is listed."""
        if max(self._counts.values(), default=0) <= SHOWN:
            return
        causes = ", ".join(f"{count:,} {reason}" for reason, count in self._counts.most_common())
        total = self._counts.total()
        self._say(f"{total:,} rows were rejected: {causes}. Up to {SHOWN} of each are shown.")
        if self._counts[Reason.LABEL_NOT_IN_CLASSES] > SHOWN:
            whole = not some_usable and not any(map(_CANNOT_BE_LISTED.search, self._labels))
            listed = whole and 2 <= len(self._labels) <= _MOST_LABELS
            names = shell_word(",".join(sorted(self._labels))) if listed else "A,B"
            self._say(
                f"Name every label, as in --classes {names} (of two, the second is positive), "
                "or pass --multiclass."
            )

    def _say(self, text: str) -> None:
        click.echo(self._start + printable(text), err=True)
