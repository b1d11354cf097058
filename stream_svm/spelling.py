"""When two strings are the same id or category. Every source of examples goes by this."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

import msgspec

MAY_MEAN_MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}
MAY_MEAN_MISSING |= {"\\N", "?", "-"}

_PADDING = "".join(map(chr, range(33))) + "\x85\u200b\u200e\u200f\u2060\ufeff"
"""ASCII's spaces and control characters, and the marks that show as nothing."""
_TYPESET = {"\u00a0": " ", "\u2019": "'", "\u2013": "-"}
"""What a word processor or a web page puts in the place of a space, an apostrophe and a hyphen."""
_PLAIN = str.maketrans(
    _TYPESET
    | dict.fromkeys([*map(chr, range(0x2000, 0x200B)), *"\u202f\u205f\u3000"], " ")
    | {"\u2018": "'", "\u201c": '"', "\u201d": '"', "\u2010": "-", "\u2011": "-"}
)
_HAS_TYPESET = re.compile(f"[{''.join(map(chr, _PLAIN))}]").search
_FULL_WIDTH = re.compile("[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a]")
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def canonical(text: str) -> str:
    r"""One spelling for the strings that look alike, or that differ only in how they were saved.

    >>> [canonical(text) for text in ("1002.0", " NL\u00a0", "\uff21-\uff17", "1.10", "007")]
    ['1002', 'NL', 'A-7', '1.10', '007']
    >>> canonical("Se\u0300te") == "S\u00e8te"
    True
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
        text = text.translate(_PLAIN) if _HAS_TYPESET(text) else text
    text = text.strip(_PADDING)
    # Among Chinese or Japanese words, full width is the usual spelling, so it stays there.
    if not text.isascii() and _FULL_WIDTH.search(text):
        narrow = text.translate(_NARROW)
        text = narrow if narrow.isascii() else text
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def canonical_category(text: str) -> str:
    """A category is also the same as the boolean that pandas or a spreadsheet saved it for."""
    text = canonical(text)
    return _BOOLEANS.get(text, text)


def spellings_of(category: str) -> list[str]:
    """The commonest other spellings of a category, for a program that can only look them up."""
    others = {f"{category}.0", category.title(), category.upper()}
    others |= {unicodedata.normalize("NFD", category)}
    others |= {category.replace(plain, typeset) for typeset, plain in _TYPESET.items()}
    return sorted(other for other in others - {category} if canonical_category(other) == category)


def canonical_ids(ids: list[Any]) -> list[Any]:
    """`canonical` of each string, or None for a blank one. Ordinary ids are passed over at once."""
    text = msgspec.json.encode(ids)
    if text.isascii() and not any(mark in text for mark in (b" ", b"\\", b".0", b'""')):
        return ids
    return [canonical(id_) or None if type(id_) is str else id_ for id_ in ids]


def plain_decimal(value: Decimal) -> int | float:
    """A whole one keeps all its digits, as an id must, even in a column that has decimals."""
    return int(value) if value.is_finite() and value == value.to_integral() else float(value)


def ascii_digits(text: str) -> str:
    """A number or a time, with ASCII for the digits of any script and for full-width signs."""
    if text.isascii():
        return text
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text.translate(_NARROW))
