"""Rows' names. A combination's name is its parts' names, with SEPARATOR between them."""

import numpy as np

from stream_svm.compiled.arrays import Bytes, Flags, Records
from stream_svm.compiled.jit import entry_point
from stream_svm.features.tokens import MAX_NAME_BYTES
from stream_svm.model.storage.state import NAME_CHUNK, State

SEPARATOR = 0xFF
"""No UTF-8 text has this byte."""
TIMES = " × "
KEY_DIGITS = 16
"""In a combination, a part that was cut short ends in this many hex digits of its key."""


def readable_name(letters: bytes, key: int) -> str:
    """A name that was cut short ends in its key, which keeps it apart from others like it."""
    if SEPARATOR in letters:
        return TIMES.join(
            part.decode(errors="ignore") for part in letters.split(bytes([SEPARATOR]))
        )
    name = letters.decode(errors="ignore")
    return name if len(letters) < MAX_NAME_BYTES else f"{name}…{key:016x}"


def as_part(letters: bytes, key: int) -> bytes:
    """How a name is spelled in a combination."""
    if len(letters) < MAX_NAME_BYTES:
        return letters
    return letters[: MAX_NAME_BYTES - KEY_DIGITS] + b"%016x" % key


def gather_names(state: State, entries: Records) -> Bytes:
    """Copy the entries' names out, and point the entries at the copy."""
    sizes = -(-entries["length"].astype(np.int64) // NAME_CHUNK)
    starts = np.cumsum(sizes) - sizes
    chunks = np.repeat(entries["chunk"] - starts, sizes) + np.arange(sizes.sum())
    entries["chunk"] = starts
    names: Bytes = state.names.take(chunks, axis=0)
    return names


@entry_point
def mark_rows_with_part(entries: Records, names: Bytes, part: Bytes, marks: Flags) -> None:
    """Mark the rows whose name is `part`, or is a combination that has it."""
    for row in range(len(marks)):
        start = np.int64(entries[row].chunk).item() * NAME_CHUNK
        end, same = start + entries[row].length, True
        for at in range(start, end + 1):
            if at == end or names[at] == SEPARATOR:
                marks[row] |= same and at - start == len(part)
                start, same = at + 1, True
            else:
                same = same and at - start < len(part) and bool(names[at] == part[at - start])
