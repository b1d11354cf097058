"""Numbers as spreadsheets write them, with either a point or a comma for the decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal

from stream_svm.spelling import ascii_digits

MARKS = (".", ",")
_GROUPING = " '’\u00a0\u202f"
_PATTERNS = {
    mark: re.compile(
        rf"""[-+−]?
        (?: [0-9]++ | [1-9][0-9]{{0,2}} ([{other}{_GROUPING}]) [0-9]{{3}} (?:\1[0-9]{{3}})*+
          | [1-9][0-9]? (?:,[0-9]{{2}})+ ,[0-9]{{3}} {"" if mark == "." else "(?!)"}  # India's.
          | (?=[{mark}][0-9]) )
        (?: [{mark}][0-9]*+ )? (?: [eE][-+]?[0-9]++ )?""",
        re.VERBOSE,
    )
    for mark, other in (MARKS, MARKS[::-1])
}
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + _GROUPING, ""))
    for mark, other in (MARKS, MARKS[::-1])
}
_DIGITS_OF_AN_INTEGER = 19

_UNIT_SIGN = r"%|(?:[A-Z]{1,3})?[$¢-¥֏؋৳฿៛₠-⃀＄￠￡￥￦]"
_AMOUNT = re.compile(
    rf"""(?P<open>\()? (?P<minus>[-+−])? (?P<before>{_UNIT_SIGN})? \s*+ (?P<inner>\()?
    (?P<digits> [-+−]?[.,]?[0-9] (?:[0-9.,{_GROUPING}]*[0-9])? (?:[eE][-+]?[0-9]+)? | - )
    (?(inner)\)) \s*+ (?(before)|(?P<after>{_UNIT_SIGN})) (?(open)\))""",
    re.VERBOSE,
)

_WHOLE_WITH_COMMA = re.compile(r"(-?[0-9]+),0{1,2}")
_GROUPED_OR_FORMULA = re.compile(r'([1-9][0-9]{0,2}(?:,[0-9]{3})+)|="([^"]*)"')
_SCIENTIFIC = re.compile(r"[-+]?[0-9](?:[.,](?P<decimals>[0-9]+))?[eE]\+(?P<power>[0-9]{2})")

has_unit = re.compile(r"[-+]?\d[\d.,]*+\s?[^\d\s]{1,4}|[A-Z]{3} [-+]?\d[\d.,]*+").fullmatch
has_leading_zero = re.compile(r"0[0-9]+").fullmatch


def parse(cell: str, mark: str) -> int | float | None:
    """The cell's number, or None if it is not one with that decimal mark."""
    if not _PATTERNS[mark].fullmatch(cell := ascii_digits(cell)):
        return None
    text = cell.translate(_TO_PYTHON[mark])
    whole = text.lstrip("+-").isdigit() and len(text) <= _DIGITS_OF_AN_INTEGER
    return int(text) if whole else float(text)


def resembles_number(cell: str) -> bool:
    """True also of 12%, $5 and (3.50), which must not be taken for categories."""
    bare = ascii_digits(cell).lstrip("-+−($€£¥'=\" ").rstrip('-%)$€£¥" ')
    return any(pattern.fullmatch(bare) for pattern in _PATTERNS.values())


def as_code(cell: str) -> str:
    """An id, a label or a category in plain digits, if it was saved as a fractional number.

    >>> [as_code(cell) for cell in ("1002,0", "1e+05", "1.002000e+03", "1.5e+00", "12E3")]
    ['1002', '100000', '1002', '1.5e+00', '12E3']
    """
    if whole := _WHOLE_WITH_COMMA.fullmatch(cell):
        return whole[1]
    if _SCIENTIFIC.fullmatch(cell) and not is_rounded(cell):
        number = Decimal(cell.replace(",", "."))
        return str(int(number)) if number == int(number) else cell
    return cell


def as_id(cell: str) -> str:
    """An id without a spreadsheet's thousands separators, or the formula that keeps it text.

    >>> [as_id(cell) for cell in ("1,002", '="007"', "10,2")]
    ['1002', '007', '10,2']
    """
    if found := _GROUPED_OR_FORMULA.fullmatch(cell):
        return found[1].replace(",", "") if found[1] else found[2]
    return cell


def is_rounded(cell: str) -> bool:
    """Whether a long whole number has lost digits to a spreadsheet, or to floating point."""
    if not (found := _SCIENTIFIC.fullmatch(cell)):
        return False
    power, decimals = int(found["power"]), len(found["decimals"] or "")
    return power > 15 or ("E" in cell and power > max(decimals, 10))


def split_unit(cell: str) -> tuple[str, str]:
    """A cell's currency or percent sign, if it has one, and the cell without it.

    >>> split_unit("-$5"), split_unit("12,5 %"), split_unit("($3.50)"), split_unit("7")
    (('$', '-5'), ('%', '12,5'), ('$', '-3.50'), ('', '7'))
    """
    if not (found := _AMOUNT.fullmatch(cell)):
        return "", cell
    minus = "-" if found["open"] or found["inner"] else ""
    return found["before"] or found["after"], minus + (found["minus"] or "") + found["digits"]


def common_unit(cells: Iterable[str]) -> str:
    """The currency or percent sign that most of these cells have, or none."""
    units = Counter(split_unit(cell)[0] for cell in cells)
    return next((unit for unit, count in units.items() if 2 * count > units.total()), "")


def is_ambiguous(cell: str) -> bool:
    """True of 1.234 and 1,234: a little over one, or over a thousand."""
    point, comma = (parse(cell, mark) for mark in MARKS)
    return point is not None and comma is not None and point != comma


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most of the telling cells have, if any can be read only one way."""
    votes: Counter[str] = Counter()
    for cell in map(ascii_digits, cells):
        fitting = [mark for mark in MARKS if _PATTERNS[mark].fullmatch(cell)]
        if len(fitting) == 1:
            votes[fitting[0]] += 1
    return max(MARKS, key=votes.__getitem__) if votes else None
