"""Free text in any script, as a set of words and of pairs of neighbouring words.

A word is a run of letters and digits, case-folded. A symbol is a word by itself, and so is each
character of a script that is written without spaces, whose pairs then count as words.
A whole number also gives its length, as "#11", which often says more than its digits.
"""

from functools import cache
from pathlib import Path

import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import (
    DIGITS,
    PAIR,
    WORD,
    Name,
    Tokens,
    append_byte,
    append_digits,
    emit,
)

SPACE, LETTER, ALONE = range(3)


@cache
def alphabet() -> Ints:
    """For each character of the basic plane: its role, plus 256 times its folded UTF-8 bytes.

    The bytes are zero if folding leaves the character as it is. The table is read from a file, and
    not from `unicodedata`, so that every version of Python gives a stored model the same words.
    """
    lines = Path(__file__).with_name("alphabet.txt").read_text(encoding="utf-8").splitlines()
    starts, entries = [], []
    for start, role, *folded in (line.split() for line in lines if not line.startswith("#")):
        starts.append(int(start, 16))
        entries.append(int(role) + 256 * int.from_bytes(bytes.fromhex("".join(folded)), "little"))
    return np.repeat(np.array(entries, np.int64), np.diff([*starts, 0x10000]))


@compiled
def _read_character(data: Bytes, at: int, letters: Ints) -> tuple[int, int]:
    """Return a character's entry in the alphabet, and where the next one starts."""
    first = data[np.uint64(at)]
    if first < 0x80:
        return letters[first], at + 1
    if first < 0xE0:
        return letters[(first & 31) << 6 | data[at + 1] & 63], at + 2
    if first < 0xF0:
        return letters[(first & 15) << 12 | (data[at + 1] & 63) << 6 | data[at + 2] & 63], at + 3
    return ALONE, at + 4


@compiled
def _next_word(data: Bytes, at: int, end: int, letters: Ints) -> tuple[int, int]:
    """Return the bounds of the first word from `at` on. They are equal if there is none."""
    start = at
    while at < end:
        entry, after = _read_character(data, at, letters)
        role = entry & 255
        if role != LETTER and at > start:
            break
        if role == ALONE:
            return at, after
        if role == SPACE:
            start = after
        at = after
    return start, at


@compiled
def _append_word(path: Bytes, name: Name, data: Bytes, at: int, end: int, letters: Ints) -> Name:
    while at < end:
        entry, after = _read_character(data, at, letters)
        folded = entry >> 8
        if not folded:
            for i in range(at, after):
                name = append_byte(path, name, data[np.uint64(i)])
        while folded:
            name = append_byte(path, name, folded & 255)
            folded >>= 8
        at = after
    return name


@compiled
def _is_digits(data: Bytes, start: int, end: int) -> bool:
    while start < end and ord("0") <= data[np.uint64(start)] <= ord("9"):
        start += 1
    return start == end


@compiled
def emit_text(
    tokens: Tokens, count: int, field: Name, data: Bytes, at: int, end: int, letters: Ints
) -> int:
    """Add the tokens "field:word" and "field:word next", and return the new count."""
    prefix = word = append_byte(tokens.path, field, ord(":"))
    first, unspaced = True, False
    while True:
        start, at = _next_word(data, at, end, letters)
        if start == at:
            return count
        joined, unspaced = unspaced, at - start == 3 and data[start] >= 0xE0
        if not first:
            pair = append_byte(tokens.path, word, ord(" "))
            pair = _append_word(tokens.path, pair, data, start, at, letters)
            count = emit(tokens, count, pair, field[1], WORD if unspaced and joined else PAIR, 1.0)
        if _is_digits(data, start, at):
            shape = append_digits(
                tokens.path, append_byte(tokens.path, prefix, ord("#")), np.uint64(at - start), 0
            )
            count = emit(tokens, count, shape, field[1], DIGITS, 1.0)
        word = _append_word(tokens.path, prefix, data, start, at, letters)
        count = emit(tokens, count, word, field[1], WORD, 1.0)
        first = False
