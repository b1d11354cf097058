"""Finds a table's delimiter and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from stream_svm.errors import Fatal
from stream_svm.files.columns import Notify
from stream_svm.files.lines import READABLE
from stream_svm.files.numbers import resembles_number
from stream_svm.files.roles import folded
from stream_svm.messages.faults import quote

if TYPE_CHECKING:
    from _csv import Reader

DELIMITERS = "\t;|,"
"""In order of preference: a comma is the likeliest to be part of a value."""
_QUOTED_NAMES = re.compile(r'"[^"]*"(?: "[^"]*")+\s*')
"""The header that R's write.table writes, with spaces between the cells."""
NO_HEADER = "if the file has no header, pass --no-header"


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool = True

    def reader(self, lines: Iterable[str]) -> "Reader":
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    """A column without a name has an empty one."""
    last_line: int
    """0 if the file has no header."""
    unnamed: int = 0
    """How many empty cells end the header. A row may fill them, or leave them out."""

    def is_repeated_by(self, cells: list[str]) -> bool:
        """True of the later headers in files that were joined end to end."""
        return bool(self.last_line) and _names(cells) == self.names


class _Row(NamedTuple):
    cells: list[str]
    last_line: int


def find_header(sample: Sequence[str], label: str, notify: Notify) -> Header:
    """The header is the first row that names the label, or failing that, the first full row."""
    tables = _tables(sample)
    labelled = (
        (dialect, row)
        for dialect, rows in tables.items()
        for row in rows
        if label and _filled(row) > 1 and folded(label) in map(folded, row.cells)
    )
    likeliest = next(iter(tables))
    dialect, row = next(labelled, None) or (likeliest, _first_full(tables[likeliest]))
    names, line = _names(row.cells), row.last_line
    if _is_position(label, names):
        raise Fatal(f"{quote(label)} seems to be a column's number, not its name; {NO_HEADER}")
    if twice := [name for name, times in Counter(names).items() if name and times > 1]:
        raise Fatal(
            f"the header on line {line} has two columns named {quote(twice[0])}; {NO_HEADER}"
        )
    if above := [other for other in tables[dialect] if other.last_line < line]:
        notify(f"the header is on line {line}; {len(above)} row(s) above it are skipped")
    below = [other.cells for other in tables[dialect] if other.last_line > line]
    row_names = [""] * _row_names(len(row.cells), below)
    return Header(dialect, row_names + names, line, len(row.cells) - len(names))


def numbered_header(sample: Sequence[str]) -> Header:
    """For a file that has none: the columns are named 1, 2, 3 and so on."""
    dialect, rows = next(iter(_tables(sample).items()))
    if not rows:
        raise Fatal("it has no rows")
    [(width, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    return Header(dialect, [str(number + 1) for number in range(width)], 0)


def _tables(sample: Sequence[str]) -> dict[Dialect, list[_Row]]:
    """The rows by each dialect, the likeliest first."""
    tables = [(dialect, list(_rows(dialect, sample))) for dialect in _dialects(sample)]
    return dict(sorted(tables, key=lambda table: _evenness(table[1]), reverse=True))


def _is_position(label: str, names: list[str]) -> bool:
    """A small number may be in any row. It is a name only among others that count the columns."""
    if label not in map(str, range(1, len(names) + 1)):
        return False
    named = [name for name in names if name]
    return all(named != [str(n + first) for n in range(len(named))] for first in (0, 1))


def _row_names(width: int, rows: list[list[str]]) -> int:
    """How many cells start each row and have none in the header, as R writes its row names."""
    if not rows:
        return 0
    [(usual, count)] = Counter(map(len, rows)).most_common(1)
    wide, extra = [row for row in rows if len(row) == usual], usual - width
    if extra <= 0 or count < 0.9 * len(rows) or not any(row[-1].strip() for row in wide):
        return 0
    return extra if len({tuple(row[:extra]) for row in wide}) == count else 0


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    names[0] = names[0].removeprefix("\ufeff").removeprefix("# ")
    while names and not names[-1]:
        names.pop()
    return names


def _dialects(sample: Sequence[str]) -> list[Dialect]:
    """Many programs write tab-separated text without quoting, so a quote there may be just that."""
    tabs = Dialect("\t")
    try:
        list(tabs.reader(sample))
    except csv.Error:
        widths = {line.count("\t") for line in sample[len(sample) // 2 :] if line.strip()}
        tabs = Dialect("\t", quoted=len(widths) > 1)
    spaces = [Dialect(" ")] if sample and _QUOTED_NAMES.fullmatch(sample[0]) else []
    return [tabs, *map(Dialect, DELIMITERS[1:]), *spaces]


def _rows(dialect: Dialect, sample: Sequence[str]) -> Iterator[_Row]:
    reader = dialect.reader(sample)
    while True:
        try:
            yield from (_Row(row, reader.line_num) for row in reader if "".join(row).strip())
        except csv.Error:
            continue
        return


def _filled(row: _Row) -> int:
    return sum(map(bool, map(str.strip, row.cells)))


def _evenness(rows: list[_Row]) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    return max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)


def _first_full(rows: list[_Row]) -> _Row:
    if not rows:
        raise Fatal("it has no header row")
    usual = Counter(map(_filled, rows)).most_common(1)[0][0]
    row = next(row for row in rows if _filled(row) >= usual - (usual > 2))
    if 2 * sum(resembles_number(cell.strip()) for cell in row.cells) > _filled(row):
        raise Fatal(
            f"it has no header row: line {row.last_line} holds numbers, not column names; "
            f"pass --no-header if it is a table; {READABLE}"
        )
    return row
