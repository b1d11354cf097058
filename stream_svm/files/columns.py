"""What a table's column holds. An option decides, or else a stored model, or else its values."""

import math
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any

import msgspec
import numpy as np

from stream_svm.errors import Fatal, Fault, Reason
from stream_svm.files import numbers
from stream_svm.messages.faults import Unusable, quote
from stream_svm.messages.times import TimeReader, is_ambiguous, order_shown
from stream_svm.spelling import MAY_MEAN_MISSING, canonical_ids

Notify = Callable[[str], None]

_NO_NUMBER = {spelling.lower() for spelling in MAY_MEAN_MISSING}
_NO_NUMBER |= {"", ".", "--", "–", "—", "n.a.", "missing", "#div/0!", "#value!", "#num!", "#ref!"}
_NO_NUMBER |= {"-nan", "inf", "+inf", "-inf", "infinity", "-infinity"}
_NO_TIME = {"", "NaT", *MAY_MEAN_MISSING}
_BOOLEANS = {"true": True, "false": False}
_json_numbers = msgspec.json.Decoder(list[int | float | None]).decode


class ColumnKind(Enum):
    UNKNOWN = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    STRING = auto()


class Column:
    """A feature's column. `kind` is given if the user declared it.

    `known` is what a stored model has learned of the field: "numbers", "categories" or "both".
    """

    def __init__(
        self, name: str, notify: Notify, kind: ColumnKind = ColumnKind.UNKNOWN, known: str = ""
    ) -> None:
        self._declared, self._known = kind is not ColumnKind.UNKNOWN, known
        self.name, self.kind = name, ColumnKind.STRING if known == "categories" else kind
        self.mark: str | None = None
        """The decimal mark, once a cell has needed one."""
        self._unit: str | None = "" if self.kind is ColumnKind.STRING else None
        """The currency or percent sign, or "" for none, once there have been values."""
        self._notify, self._mixed = notify, False
        self._nulls = {"": "null"}

    def without_unit(self, cells: list[str]) -> list[str]:
        """The cells without the sign that most of the column's first values have."""
        if self._unit is None and (filled := [c for c in cells if c.lower() not in _NO_NUMBER]):
            self._unit = numbers.common_unit(filled)
        if not self._unit:
            return cells
        split = zip(cells, map(numbers.split_unit, cells), strict=True)
        return [bare if unit == self._unit else cell for cell, (unit, bare) in split]

    def observe(self, cells: Sequence[str]) -> None:
        """Settles whatever these cells are the first to show."""
        if self.kind is ColumnKind.UNKNOWN:
            self.kind = self._infer([cell for cell in cells if cell.lower() not in _NO_NUMBER])
        if self.kind is ColumnKind.STRING and not self._declared:
            self._mention_missing(cells)
        if self.kind is ColumnKind.NUMBER and not self.mark and _has_marks(cells):
            self.mark = numbers.proven_mark(set(cells))

    def settle_mark(self, cells: Sequence[str], elsewhere: set[str], delimiter: str) -> None:
        """Decides what 1.234 or 1,234 means, where nothing in its own column tells."""
        if self.kind is not ColumnKind.NUMBER or self.mark or not _has_marks(cells):
            return
        if not (doubtful := list(filter(numbers.is_ambiguous, cells))):
            return
        if len(elsewhere) == 1:
            [self.mark] = elsewhere
        elif delimiter != ";" and "," not in elsewhere and "," not in "".join(doubtful):
            self.mark = "."
        else:
            raise Fatal(
                f"column {quote(self.name)} has {quote(doubtful[0])}, and nothing shows whether "
                "that mark is decimal or separates thousands; save the file with commas between "
                "columns, decimal points, and no thousands separators"
            )

    def read(self, cells: Sequence[str], faults: dict[int, Fault]) -> list[Any]:
        """The cells' values. A cell that does not fit adds a fault, by position."""
        if self.kind is ColumnKind.UNKNOWN:
            return [None] * len(cells)
        if self.kind is ColumnKind.STRING:
            return [cell or None for cell in cells]
        if self.kind is ColumnKind.NUMBER and (values := self._read_plain_numbers(cells)):
            return values
        read_cell = self._number if self.kind is ColumnKind.NUMBER else self._boolean
        values = []
        for i, cell in enumerate(cells):
            try:
                values.append(read_cell(cell))
            except Unusable as unusable:
                values.append(None)
                faults.setdefault(i, unusable.fault)
        return values

    def _infer(self, cells: list[str]) -> ColumnKind:
        if not cells:
            return ColumnKind.UNKNOWN
        booleans = sum(cell.lower() in _BOOLEANS for cell in cells)
        amounts = sum(map(numbers.resembles_number, cells))
        if self._known or 2 * booleans > len(cells):
            return ColumnKind.BOOLEAN if booleans > amounts else ColumnKind.NUMBER
        if 2 * amounts < len(cells):
            if all(map(numbers.has_unit, cells)):
                self._notify(
                    f"column {quote(self.name)} has values such as {quote(cells[0])}, so it is "
                    "read as categories; if they are amounts, remove their units"
                )
            return ColumnKind.STRING
        if code := next(filter(numbers.has_leading_zero, cells), None):
            self._notify(
                f"column {quote(self.name)} has leading zeros, as in {quote(code)}, so it is read "
                "as categories; --numeric or --categorical says which is meant"
            )
            return ColumnKind.STRING
        return ColumnKind.NUMBER

    def _mention_missing(self, cells: Sequence[str]) -> None:
        if spellings := MAY_MEAN_MISSING.intersection(cells):
            self._notify(
                f"column {quote(self.name)} has {quote(min(spellings))}, which is read as a "
                "category; among categories only an empty cell is missing"
            )

    def _read_plain_numbers(self, cells: Sequence[str]) -> list[Any] | None:
        """The whole column in one call, if each cell is a number as JSON has them, or missing."""
        text = "\n".join(map(self._nulls.get, cells, cells))
        if ("." if self.mark == "," else ",") in text or text.count("\n") != len(cells) - 1:
            return None
        try:
            return _json_numbers("[" + text.replace(",", ".").replace("\n", ",") + "]")
        except msgspec.DecodeError:
            return None

    def _number(self, cell: str) -> int | float | str | None:
        if cell.lower() in _NO_NUMBER:
            self._nulls[cell] = "null"
            return None
        number = numbers.parse(cell, self.mark or ".")
        if number is not None:
            only_numbers = self._declared or self._known == "numbers"
            is_code = not only_numbers and numbers.has_leading_zero(cell)
            return self._word(cell, "numbers") if is_code else number
        if not (self._declared or numbers.resembles_number(cell) or numbers.split_unit(cell)[0]):
            return self._word(cell, "numbers")
        kind = f"amounts in {self._unit}" if self._unit else "plain numbers"
        mark = {None: "", ".": " with a decimal point", ",": " with a decimal comma"}[self.mark]
        raise Unusable(
            Reason.BAD_FEATURE,
            f"column {quote(self.name)} holds {kind}{mark}, but this row has {quote(cell)}; "
            "correct it, or name the column in --categorical or --ignore",
        )

    def _boolean(self, cell: str) -> bool | str | None:
        if cell.lower() not in _BOOLEANS and cell.lower() not in _NO_NUMBER:
            return self._word(cell, "true or false")
        return _BOOLEANS.get(cell.lower())

    def _word(self, cell: str, usual: str) -> str:
        """A cell of another type is a category, as the same string would be in JSON."""
        if not self._mixed:
            self._mixed = True
            self._notify(
                f"column {quote(self.name)} mixes {usual} with text such as {quote(cell)}, which "
                "is read as a category; --categorical reads the whole column so"
            )
        return cell


class WeightColumn(Column):
    """Here a value that is not a number must not pass for a missing one, which weighs 1."""

    def _number(self, cell: str) -> int | float | None:
        number = numbers.parse(cell, self.mark or ".")
        if cell and (number is None or math.isinf(number)):
            raise Unusable(
                Reason.BAD_WEIGHT,
                f"the weight in column {quote(self.name)} is {quote(cell)}, not a number "
                "(see --weight-field)",
            )
        return number


class KeptColumn(Column):
    """A column that is kept but is no feature. A cell that does not fit stays text."""

    def __init__(self, name: str) -> None:
        super().__init__(name, lambda _notice: None)

    def read(self, cells: Sequence[str], faults: dict[int, Fault]) -> list[Any]:
        self.observe(cells)
        misfits: dict[int, Fault] = {}
        values = super().read(cells, misfits)
        return [cells[i] if i in misfits else value for i, value in enumerate(values)]

    def _number(self, cell: str) -> int | float | str | None:
        number = super()._number(cell)
        return cell if type(number) is float and cell.isdigit() else number


class CodeColumn(Column):
    """Declared categories. A number among them is the one that JSON would hold."""

    def read(self, cells: Sequence[str], faults: dict[int, Fault]) -> list[Any]:
        return read_codes(cells)


class TimeColumn:
    """`whole` gives every cell of the column, and is called only to tell days from months."""

    def __init__(
        self, reader: TimeReader, reason: Reason, notify: Notify, whole: Callable[[], Iterable[str]]
    ) -> None:
        self._reader, self._reason, self._notify, self._whole = reader, reason, notify, whole
        self._name, self._first = quote(reader.name), True

    def read(self, cells: Sequence[str], faults: dict[int, Fault]) -> list[str | None]:
        """Each time as ISO 8601 in UTC. A cell that is unreadable adds a fault, by position."""
        reader, filled = self._reader, {i: c for i, c in enumerate(cells) if c not in _NO_TIME}
        self._settle(list(filled.values()))
        times = dict(zip(filled, reader.read_all(list(filled.values())), strict=True))
        for i in [i for i, time in times.items() if time is None]:
            if mark := numbers.proven_mark([cells[i]]):
                times[i] = reader.read(numbers.parse(cells[i], mark))
            if times[i] is None:
                detail = f"the time in column {self._name} is {reader.refusal(cells[i])}"
                faults.setdefault(i, Fault(self._reason, detail))
                del times[i]
        moments = np.array(list(times.values()), "datetime64[ms]")
        texts = np.datetime_as_string(moments, timezone="UTC").tolist()
        return list(map(dict(zip(times, texts, strict=True)).get, range(len(cells))))

    def _settle(self, cells: list[str]) -> None:
        """A column shows what one value cannot: whether days come first, and that it is a count."""
        reader = self._reader
        if self._first and cells:
            self._first = False
            reader.compact &= not (cells[0].isdigit() and len(cells[0]) < 8)
            if numbers.is_rounded(cells[0]):
                self._notify(
                    f"column {self._name} has {quote(cells[0])}, a time that has lost digits; "
                    "save the column as dates, as in 2024-03-25 14:05:00"
                )
        if reader.day_first is None:
            reader.day_first = _first_order(cells)
        if reader.day_first is None and (date := next(filter(is_ambiguous, cells), None)):
            reader.day_first = _first_order(self._whole())
            if reader.day_first is None:
                raise Fatal(
                    f"column {self._name} has {quote(date)}, and nothing shows whether the day or "
                    "the month comes first; save the dates with the year first, as in 2024-03-25"
                )


def _first_order(cells: Iterable[str]) -> bool | None:
    return next((order for order in map(order_shown, cells) if order is not None), None)


def read_codes(cells: Sequence[str]) -> list[Any]:
    """Ids, labels or categories. Only an empty cell is missing."""
    text = "".join(cells)
    spelled = map(numbers.as_code, cells) if "+" in text or ",0" in text else cells
    return [cell or None for cell in spelled]


def read_ids(cells: Sequence[str], faults: dict[int, Fault]) -> list[Any]:
    """An id that has lost digits would join the wrong example, so it adds a fault."""
    text = "".join(cells)
    cells = list(map(numbers.as_id, cells)) if "," in text or '="' in text else cells
    for i, cell in enumerate(cells if "+" in text else ()):
        if numbers.is_rounded(cell):
            detail = f"the id {quote(cell)} has lost digits; save the column of ids as text"
            faults.setdefault(i, Fault(Reason.BAD_ID, detail))
    return canonical_ids(read_codes(cells))


def _has_marks(cells: Sequence[str]) -> bool:
    text = "".join(cells)
    return "." in text or "," in text
