"""Gives every string among packed features its one spelling, whatever source it came from.

Compiled code finds the few strings that may have another, and `spelling.py` decides.
"""

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.wire import LIST, MAP, STRING, read_item, skip_item
from stream_svm.features.tokens import this_thread
from stream_svm.limits import MAX_NESTING
from stream_svm.spelling import canonical_category


def respelled(data: bytes) -> bytes:
    """Encoded examples, with each string that is a value in its one spelling. A blank is null."""
    view, frames = np.frombuffer(data, np.uint8), this_thread.tokens.frames
    count = _find_doubtful(view, frames, np.empty((0, 2), np.int64))
    if not count:
        return data
    _find_doubtful(view, frames, spans := np.empty((count, 2), np.int64))
    found = [data[start:end] for start, end in zip(*spans.T.tolist(), strict=True)]
    changes = {old: new for old in set(found) if (new := _respelled_string(old)) != old}
    if not changes:
        return data
    pieces: list[bytes] = []
    done = 0
    for old, (start, end) in zip(found, spans.tolist(), strict=True):
        if old in changes:
            pieces += data[done:start], changes[old]
            done = end
    return b"".join([*pieces, data[done:]])


def _respelled_string(encoded: bytes) -> bytes:
    return msgspec.msgpack.encode(canonical_category(msgspec.msgpack.decode(encoded)) or None)


@compiled
def _is_doubtful(data: Bytes, start: int, end: int) -> bool:
    """True of every string that `canonical_category` changes, and of few others in ASCII."""
    if start == end:
        return True
    first, last = data[np.uint64(start)], data[np.uint64(end - 1)]
    if first <= ord(" ") or last <= ord(" "):
        return True
    if (end - start == 4 and first == ord("T")) or (end - start == 5 and first == ord("F")):
        return bool(last == ord("e") or last == ord("E"))
    before_zeros = end - 1
    while before_zeros > start and data[np.uint64(before_zeros)] == ord("0"):
        before_zeros -= 1
    return bool(last == ord("0") and data[np.uint64(before_zeros)] == ord("."))


@compiled
def _is_ascii(data: Bytes, start: int, end: int) -> bool:
    bits = np.uint8(0)
    for at in range(start, end):
        bits |= data[np.uint64(at)]
    return bool(bits < 128)


@entry_point
def _find_doubtful(data: Bytes, frames: Records, spans: Ints) -> int:
    """Count the values that may need another spelling, and fill `spans` with as many as fit."""
    count = at = depth = 0
    container, left = LIST, len(data)  # The examples are as the members of a list.
    while at < len(data):
        if not left:
            depth -= 1
            container, left = frames[depth].kind, frames[depth].size
            continue
        left -= 1
        start = skip_item(data, at) if container == MAP else at
        kind, size, at = read_item(data, start)
        if kind == STRING:
            if _is_doubtful(data, at - size, at) or not _is_ascii(data, at - size, at):
                if count < len(spans):
                    spans[count, 0], spans[count, 1] = start, at
                count += 1
        elif kind in (MAP, LIST) and depth == MAX_NESTING:  # Packing refuses the example.
            at = skip_item(data, start)
        elif kind in (MAP, LIST):
            frames[depth].kind, frames[depth].size = container, left
            container, left, depth = kind, size, depth + 1
    return count
