"""CSV and TSV rows as standard JSON messages, converted a column at a time."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from stream_svm.errors import Fatal, Fault, Reason
from stream_svm.files.columns import (
    Column,
    KeptColumn,
    Notify,
    TimeColumn,
    read_codes,
    read_ids,
)
from stream_svm.files.header import NO_HEADER, Header, find_header, numbered_header
from stream_svm.files.lines import READABLE, Rows
from stream_svm.files.roles import Message, NoSuchColumn, Request, assign_roles, encoded, objects
from stream_svm.limits import MAX_MESSAGE_BYTES
from stream_svm.messages.faults import quote
from stream_svm.messages.times import TimeReader, time_zone
from stream_svm.spelling import MAY_MEAN_MISSING

HEADER_SAMPLE_LINES = 100
BATCH_ROWS = 2000
BATCH_CHARACTERS = 4 * 1024 * 1024
_TOTALS = {"total", "totals", "total:", "subtotal", "grand total", "sum"}
_SUMMARY = Fault(Reason.MALFORMED, "this is a row of totals, not an example")
_HEADER_AGAIN = Fault(Reason.MALFORMED, "this row repeats the header")


def read_table(
    blocks: Iterable[Rows], again: Callable[[], Iterable[Rows]], request: Request, has_header: bool
) -> Iterator[Rows]:
    """`again` gives the blocks from the start, or none if the file can be read only once."""
    csv.field_size_limit(MAX_MESSAGE_BYTES)
    faults: dict[int, Fault] = {}
    fields, notify, lines = request.fields, request.notify, _lines(blocks, faults)
    sample = list(islice(lines, HEADER_SAMPLE_LINES))
    label = fields.label if fields.features else fields.id
    header = find_header(sample, label, notify) if has_header else numbered_header(sample)

    def whole_column(i: int) -> Iterator[str]:
        rows = _cells(islice(_lines(again(), {}), header.last_line, None), header, {}, notify)
        yield from (cells[i] for _, _, cells in rows)

    try:
        converter = _Converter(header, request, whole_column)
    except NoSuchColumn as error:
        hints = [NO_HEADER] * has_header + [READABLE] * (len(header.names) < 3)
        raise Fatal("; ".join([str(error), *hints])) from None
    rows = _cells(chain(sample[header.last_line :], lines), header, faults, notify)
    while (batch := _take_batch(rows)) or faults:
        numbers, values, misfits = converter.convert(batch)
        yield Rows(numbers, values, dict(sorted((faults | misfits).items())))
        faults.clear()


class _Converter:
    """Makes messages of a table's rows, with a reader for each column that is used."""

    def __init__(
        self, header: Header, request: Request, whole_column: Callable[[int], Iterator[str]]
    ) -> None:
        self._roles = roles = assign_roles(header.names, request)
        self._delimiter, self._notify = header.dialect.delimiter, request.notify
        zone, options = time_zone(request.fields.timezone), request.options
        timed = [i for i, column in roles.features.items() if column.name in options.datetime]
        self._times = {
            i: TimeColumn(
                TimeReader(header.names[i], zone, not options.legacy_input, request.notify),
                Reason.BAD_TIME if i == roles.time else Reason.BAD_FEATURE,
                request.notify,
                partial(whole_column, i),
            )
            for i in (*timed, roles.time)
            if i is not None
        }
        self._values = {i: c for i, c in (roles.features | roles.weight).items() if i not in timed}
        only_kept = {*roles.kept.values()} - {*self._values}
        self._only_kept = {i: KeptColumn(header.names[i]) for i in only_kept}

    def convert(self, batch: dict[int, list[str]]) -> Rows:
        faults = dict.fromkeys(_summary_rows(batch, self._roles.label), _SUMMARY)
        if not (lines := [line for line in batch if line not in faults]):
            return Rows([], [], faults)
        rows = [batch[line] for line in lines]
        cells = [list(map(str.strip, column)) for column in zip(*rows, strict=False)]
        misfits: dict[int, Fault] = {}
        examples = self._examples(cells, misfits)
        good = [i for i in range(len(lines)) if i not in misfits]
        faults |= {lines[i]: fault for i, fault in misfits.items()}
        return Rows([lines[i] for i in good], encoded([examples[i] for i in good]), faults)

    def _examples(self, cells: list[list[str]], misfits: dict[int, Fault]) -> list[Message]:
        roles, nothing = self._roles, [None] * len(cells[0])
        values = _read_columns(self._values, cells, self._delimiter, misfits)
        kept = values | {i: column.read(cells[i], misfits) for i, column in self._only_kept.items()}
        values |= {i: column.read(cells[i], misfits) for i, column in self._times.items()}
        ids = nothing if roles.id is None else read_ids(cells[roles.id], misfits)
        labels = nothing if roles.label is None else _labels(cells[roles.label], self._notify)
        weights = next((values[i] for i in roles.weight), nothing)
        times = nothing if roles.time is None else values[roles.time]
        features = objects({column.name: values[i] for i, column in roles.features.items()})
        copied = objects({n: kept[i] for n, i in roles.kept.items()}) if roles.kept else nothing
        examples = list(map(Message, ids, features, labels, weights, times, copied))
        for row in _empty_rows([cells[i] for i in roles.features], len(nothing)):
            if ids[row] and (labels[row] or weights[row] == 0):
                examples[row].features = None  # A late label.
        return examples


def _lines(blocks: Iterable[Rows], faults: dict[int, Fault]) -> Iterator[str]:
    return chain.from_iterable(_decoded(rows, faults) for rows in blocks)


def _decoded(rows: Rows, faults: dict[int, Fault]) -> list[str]:
    faults |= rows.faults
    try:
        return [line.decode() + "\n" for line in rows.values]
    except UnicodeDecodeError as error:
        number = rows.lines[rows.values.index(error.object)]
        raise Fatal(
            f"line {number} is not UTF-8 text; name the file's encoding with --encoding "
            "(Excel on Windows in Western countries writes cp1252), or save it as CSV in UTF-8; "
            f"{READABLE}"
        ) from None


def _cells(
    lines: Iterable[str], header: Header, faults: dict[int, Fault], notify: Notify
) -> Iterator[tuple[int, int, list[str]]]:
    """The first line, size and cells of each row that is as wide as the header."""
    reader, width = header.dialect.reader(lines), len(header.names)
    last_name, most = header.names[-1], width + header.unnamed
    expected = f"the header has {width}" if header.last_line else f"most have {width}"
    while True:
        number = header.last_line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = header.last_line + reader.line_num
            extent = f", which runs to line {last}" * (last > number)
            faults[number] = Fault(Reason.MALFORMED, f"bad quoting in this row{extent}: {error}")
            continue
        if not (size := len("".join(cells).strip())):
            continue
        if len(cells) < width or (len(cells) > most and "".join(cells[most:]).strip()):
            detail = f"the row has {len(cells)} cell(s), and {expected}"
            faults[number] = Fault(Reason.MALFORMED, detail)
        elif last_name in cells[width - 1] and header.is_repeated_by(cells):
            faults[number] = _HEADER_AGAIN
        else:
            if most > width and "".join(cells[width:]).strip():
                notify(f"the columns after column {width} have no name, so they are ignored")
            yield number, size + width, cells


def _take_batch(rows: Iterator[tuple[int, int, list[str]]]) -> dict[int, list[str]]:
    batch, total = {}, 0
    for number, size, cells in islice(rows, BATCH_ROWS):
        batch[number] = cells
        total += size
        if total > BATCH_CHARACTERS:
            break
    return batch


def _read_columns(
    columns: Mapping[int, Column], cells: list[list[str]], delimiter: str, misfits: dict[int, Fault]
) -> dict[int, list[Any]]:
    """Every column is observed before any is read: one may show another's decimal mark."""
    bare = {i: column.without_unit(cells[i]) for i, column in columns.items()}
    for i, column in columns.items():
        column.observe(bare[i])
    marks = {column.mark for column in columns.values() if column.mark}
    for i, column in columns.items():
        column.settle_mark(bare[i], marks, delimiter)
    return {i: column.read(bare[i], misfits) for i, column in columns.items()}


def _labels(cells: list[str], notify: Notify) -> list[Any]:
    if unsure := MAY_MEAN_MISSING.intersection(cells):
        notify(
            f"a label is {quote(min(unsure))}, which is read as the name of a class; "
            "only an empty cell is a missing label"
        )
    return read_codes(cells)


def _summary_rows(batch: dict[int, list[str]], label: int | None) -> list[int]:
    """The lines of rows without a label that start with a word such as "Total"."""
    if label is None:
        return []
    unlabelled = (number for number, row in batch.items() if not row[label].strip())
    return [number for number in unlabelled if batch[number][0].strip().lower() in _TOTALS]


def _empty_rows(columns: list[list[str]], size: int) -> Sequence[int]:
    rows: Sequence[int] = range(size)
    for column in columns:
        rows = [row for row in rows if not column[row]]
    return rows
