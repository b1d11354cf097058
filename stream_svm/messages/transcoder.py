"""Reads JSON objects in one compiled pass, and gives the value at each path as MessagePack.

The bytes are those that msgspec would make by decoding and encoding. An object that it would read
in any less plain way is refused: one with a repeated key, a huge number or half a surrogate pair.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Flags, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.strings import ByteStrings
from stream_svm.compiled.wire import FIXARRAY, FIXMAP, FIXSTR, NIL
from stream_svm.features.tokens import EMPTY_HASH, hash_bytes, scatter
from stream_svm.limits import MAX_NESTING
from stream_svm.messages.json_scalars import (
    REFUSED,
    byte_at,
    put_header,
    read_number,
    read_string,
    read_word,
)

Keys = tuple[str, ...]
"""A path. The empty one is the whole object."""

COPY, CUT, SHARE, FORBID, _PASS = range(5)
"""What to do at a path: copy the value; also take it out of its object; or refuse the message.

SHARE is CUT for one path whose object seldom changes. The same text is read only once in a run.
"""

_NOWHERE = -1
_DEEPEST = 2 * MAX_NESTING
_MOST_PROBES = 100
_NODE = np.dtype([(field, "i8") for field in ("action", "key", "length", "first_child", "end")])
_FRAME = np.dtype([(field, "i8") for field in ("closer", "count", "node", "member", "start", "at")])


class _Tree(NamedTuple):
    nodes: Records
    """The root is first, and each node's children are together."""
    letters: Bytes


class _Space(NamedTuple):
    packed: Bytes
    """The message at hand, as MessagePack."""
    frames: Records
    """The objects and arrays that are open around the innermost one."""
    seen: Records
    """A hash table of the message's keys, to find a repeated one."""
    found: Bytes
    """The values at the paths, for all messages. A nil at its start stands for any absent one."""
    spans: Ints
    """[start or size in `found`, node, message]."""
    shared: Ints
    """The start and end, in the text, of the last message's object at the SHARE path."""


class Transcoder:
    """Does an action at each path. A message is refused if a path leads through a non-object."""

    def __init__(self, actions: Mapping[Keys, int]) -> None:
        starts = {keys[:end] for keys in actions for end in range(len(keys) + 1)}
        paths = sorted(starts | {()}, key=lambda keys: (len(keys), keys))
        nodes, letters = np.zeros(len(paths), _NODE), b""
        for i, keys in enumerate(paths):
            key = "".join(keys[-1:]).encode(errors="surrogatepass")
            below = [n for n, other in enumerate(paths) if other and other[:-1] == keys]
            children = (below[0], below[-1] + 1) if below else (0, 0)
            nodes[i] = actions.get(keys, _PASS), len(letters), len(key), *children
            letters += key
        self._tree = _Tree(nodes, np.frombuffer(letters, np.uint8))
        self._nodes = {keys: paths.index(keys) for keys in actions if actions[keys] != FORBID}
        self._copies = max(sum(keys[: len(k)] == k for k in self._nodes) for keys in paths)
        """How many of the paths one value can be under."""

    def read(self, values: ByteStrings) -> tuple[dict[Keys, ByteStrings], Flags]:
        """The values at each path, and which messages are refused.

        An absent value is a nil, and no other starts at 0. A refused message's are all absent.
        """
        sizes = values.lengths * 9 // 4 + 8  # At worst, the four bytes of "0.1," become nine.
        longest = int(sizes.max(initial=0))
        space = _Space(
            packed=np.empty(longest, np.uint8),
            frames=np.empty(_DEEPEST, _FRAME),
            seen=np.empty(longest, np.uint32),
            found=np.empty(1 + self._copies * int(sizes.sum()), np.uint8),
            spans=np.empty((2, len(self._tree.nodes), len(values)), np.int64),
            shared=np.zeros(2, np.int64),
        )
        space.found[0], space.spans[0], space.spans[1] = NIL, 0, 1
        refused = np.empty(len(values), np.bool_)
        _read_all(values.data, values.starts, values.sizes, self._tree, space, refused)
        found = space.found
        return {k: ByteStrings(found, *space.spans[:, n]) for k, n in self._nodes.items()}, refused


@entry_point
def _read_all(
    text: Bytes, starts: Ints, sizes: Ints, tree: _Tree, space: _Space, refused: Flags
) -> None:
    used = 1
    for row in range(len(sizes)):
        at, end, after = starts[row], starts[row] + sizes[row], REFUSED
        while at < end and _is_space(byte_at(text, end - 1)):
            end -= 1
        if at < end and text[end - 1] == ord("}") and text[_skip_space(text, at)] == ord("{"):
            after = _read_object(text, at, end, tree, space, row, used)
        refused[row], used = after == REFUSED, max(used, after)
        for node in range(len(tree.nodes)):
            if refused[row]:
                space.spans[0, node, row], space.spans[1, node, row] = 0, 1
            if tree.nodes[node].action == SHARE and not space.spans[0, node, row]:
                space.shared[0] = space.shared[1]


@compiled
def _read_object(
    text: Bytes, at: int, end: int, tree: _Tree, space: _Space, row: int, used: int
) -> int:
    """Return how much of `space.found` is used now, or REFUSED.

    `closer`, `count`, `parent` and `opened` describe the innermost open object or array.
    """
    packed, slots, node = space.packed, 0, 0
    size = depth = closer = count = parent = opened = 0
    while True:
        member, at = size, _skip_space(text, at)
        if closer == ord("}"):
            if byte_at(text, at) != ord('"'):
                return REFUSED
            slots = slots or _clear(space.seen, end - at)
            at, size = read_string(text, at + 1, end, packed, member + 1)
            if at == REFUSED:
                return REFUSED
            key = hash_bytes(np.uint64(opened + 1) * EMPTY_HASH, packed, member + 1, size)
            node, at = _child(tree, parent, packed, member + 1, size), _skip_space(text, at)
            if byte_at(text, at) != ord(":") or not _is_new(space.seen, slots, key):
                return REFUSED
            size = put_header(packed, member, size, FIXSTR, size - member - 1)
            at = _skip_space(text, at + 1)

        began, start, byte = at, size, byte_at(text, at)
        if node != _NOWHERE and not _admits(tree.nodes[np.uint64(node)], byte):
            return REFUSED
        if _action(tree, node) == SHARE and _repeats(text, at, end, space.shared):
            for i in range(2):
                space.spans[i, node, row] = space.spans[i, node, row - 1]
            at, node = at + space.shared[1] - space.shared[0], _NOWHERE
            size, count = member, count - 1
        elif byte == ord("{") or byte == ord("["):
            if depth == _DEEPEST:
                return REFUSED
            frame = space.frames[np.uint64(depth)]
            frame.closer, frame.count, frame.node, frame.at = closer, count, parent, opened
            frame.member, frame.start = member, start
            closer, count, parent, opened, node = byte + 2, 0, node, at, _NOWHERE
            depth, size, at = depth + 1, size + 1, _skip_space(text, at + 1)
            if byte_at(text, at) != closer:
                continue
            count = -1  # It is empty, so no member ends below.
        else:
            at, size = _read_scalar(text, at, end, packed, size)

        while True:  # A value has ended, and perhaps the containers that it is the last of.
            if at == REFUSED:
                return REFUSED
            if _action(tree, node) != _PASS:
                used = _copy(space, np.uint64(node), np.uint64(row), start, size, used)
                if _action(tree, node) != COPY:
                    size, count = member, count - 1
                if _action(tree, node) == SHARE:
                    space.shared[0], space.shared[1] = began, at if text[began] == ord("{") else 0
            if at == end or not depth:
                return used if at == end and not depth else REFUSED
            at, count, node = _skip_space(text, at) + 1, count + 1, _NOWHERE
            if byte_at(text, at - 1) == ord(","):
                break
            if byte_at(text, at - 1) != closer:
                return REFUSED
            depth, node, kind = depth - 1, parent, FIXMAP if closer == ord("}") else FIXARRAY
            frame = space.frames[np.uint64(depth)]
            member, start, began = frame.member, frame.start, opened
            size = put_header(packed, start, size, kind, count)
            closer, count, parent, opened = frame.closer, frame.count, frame.node, frame.at


@compiled
def _read_scalar(text: Bytes, at: int, end: int, packed: Bytes, start: int) -> tuple[int, int]:
    if byte_at(text, at) > ord("9"):
        return read_word(text, at, packed, start)
    if byte_at(text, at) != ord('"'):
        return read_number(text, at, packed, start)
    at, size = read_string(text, at + 1, end, packed, start + 1)
    return at, put_header(packed, start, size, FIXSTR, size - start - 1)


@compiled
def _is_space(byte: int) -> bool:
    return byte <= ord(" ") and (1 << byte) & 0x1_0000_2600 != 0  # Space, CR, LF and tab.


@compiled
def _skip_space(text: Bytes, at: int) -> int:
    while _is_space(byte_at(text, at)):
        at += 1
    return at


@compiled
def _child(tree: _Tree, parent: int, packed: Bytes, start: int, end: int) -> int:
    if parent == _NOWHERE:
        return _NOWHERE
    for child in range(tree.nodes[np.uint64(parent)].first_child, tree.nodes[parent].end):
        node, same = tree.nodes[np.uint64(child)], 0
        if node.length == end - start:
            while same < node.length:
                if byte_at(packed, start + same) != byte_at(tree.letters, node.key + same):
                    break
                same += 1
            if same == node.length:
                return child
    return _NOWHERE


@compiled
def _action(tree: _Tree, node: int) -> int:
    return _PASS if node == _NOWHERE else int(tree.nodes[np.uint64(node)].action)


@compiled
def _repeats(text: Bytes, at: int, end: int, earlier: Ints) -> bool:
    start, size, differences = earlier[0], earlier[1] - earlier[0], np.uint8(0)
    for i in range(size if at + size <= end else 0):
        differences |= text[np.uint64(start + i)] ^ text[np.uint64(at + i)]
    return bool(0 < size <= end - at and not differences)


@compiled
def _admits(node: Any, first_byte: int) -> bool:
    return bool(node.action != FORBID and (first_byte == ord("{") or not node.end))


@compiled
def _clear(seen: Records, size: int) -> int:
    """Empty enough of the table for the keys of so much text, and return how many slots."""
    slots = 1
    while 3 * slots < size:
        slots *= 2
    for slot in range(slots):
        seen[np.uint64(slot)] = 0
    return slots


@compiled
def _is_new(seen: Records, slots: int, key: np.uint64) -> bool:
    """Add a key's hash, and say if it is new. A collision only costs a message the fast path."""
    mark, slot = np.uint32(key >> np.uint64(32) ^ key | np.uint64(1)), scatter(key)
    for probe in range(_MOST_PROBES):
        place = np.uint64(slot + probe & slots - 1)
        if not seen[place]:
            seen[place] = mark
            return True
        if seen[place] == mark:
            break
    return False


@compiled
def _copy(space: _Space, node: np.uint64, row: np.uint64, start: int, end: int, used: int) -> int:
    space.spans[0, node, row], space.spans[1, node, row] = used, end - start
    for i in range(end - start):
        space.found[np.uint64(used + i)] = space.packed[np.uint64(start + i)]
    return used + end - start
