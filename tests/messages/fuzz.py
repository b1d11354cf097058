"""Holds the transcoder to msgspec and to `float`, on random JSON and on damaged copies of it.

`make fuzz` tries a million, with every index checked.
"""

import json
import math
import struct
import sys
from collections import Counter
from decimal import Decimal, localcontext
from random import Random

import msgspec
import numba
import numpy as np
import pytest

from stream_svm.compiled.strings import ByteStrings
from stream_svm.messages.transcoder import COPY, CUT, SHARE, Transcoder

WHOLE, PARTS = Transcoder({(): COPY}), Transcoder({(): COPY, ("a",): CUT, ("b", "é"): COPY})
CUTTING, SHARING = (Transcoder({(): COPY, ("a",): action}) for action in (CUT, SHARE))
EDGES = [
    n + d for bits in (5, 7, 8, 15, 16, 31, 32, 53, 63, 64) for n in [2**bits] for d in (-1, 0, 1)
]
EDGES += [0, 10**19 - 1, 10**19, 2 * 10**19 - 1, 2**64 + 10**19]
LETTERS = 'ab é"\\/\b\f\n\r\t\0\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff'
JUNK = [bytes([byte]) for byte in b'{}[]",:\\-+.eE019 \n\f\0tfnux'] + [
    b"",
    b"null",
    b"NaN",
    b"e999",
]
JUNK += [b"\\u", b"\\ud800", b"\\udc00", b"\\uD83D\\u", b'"a":1,', b'"\\u0061":1,', b"[" * 70]
JUNK += [b"\xc0\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf0\x9f", b"\xc3"]


def number(chance):
    """As text. Many are beside a tie between two floats, where a shortcut would round wrongly."""
    kind, sign = chance.randrange(7), chance.choice(["", "-"])
    x = chance.random() * 10.0 ** chance.randint(-50, 80)
    if kind == 0:
        return sign + str(chance.choice([*EDGES, chance.getrandbits(chance.randint(1, 64))]))
    if kind == 1:
        (x,) = struct.unpack("d", chance.randbytes(8))
        return repr(x if math.isfinite(x) else 0.0)
    if kind == 2:
        return f"{sign}{chance.random() * 10.0 ** chance.randint(-9, 9):.{chance.randint(1, 25)}f}"
    if kind == 3:
        digits, power = chance.getrandbits(chance.randint(1, 66)), chance.randint(0, 70)
        return f"{sign}{digits}{chance.choice(['e', 'E', 'e-', 'E+', '.0e-0'])}{power}"
    if kind == 4:
        return sign + repr(x)
    with localcontext(prec=400):
        x = x if kind == 5 else float(chance.getrandbits(chance.randint(52, 63)))
        tie = Decimal(x) + Decimal(math.ulp(x)) / 2
        return f"{sign}{tie:.{chance.choice([15, 16, 17, 18, 18, 18, 19, 40])}e}"


def string(chance):
    length = chance.choice([0, 1, 1, 2, 5, 31, 32] * 5 + [255, 256])
    text = "".join(chance.choices(chance.choice([LETTERS, "abc"]), k=length))
    return json.dumps(text, ensure_ascii=chance.random() < 0.5)


def container(chance, depth, is_object):
    count = chance.choice([0, 1, 2, 3, 4] * 3 + [15, 16, 17] * (depth < 2))
    space = chance.choice(["", "", " ", "\t\r\n"])
    members = [value(chance, depth + 1) for _ in range(count)]
    if is_object:
        keys = chance.sample(['"a"', '"b"', '"é"', string(chance)], 4)
        keys += map('"{}"'.format, range(13))
        members = [f"{key}{space}:{space}{item}" for key, item in zip(keys, members, strict=False)]
    inside = space + f"{space},{space}".join(members) + space
    return space + (f"{{{inside}}}" if is_object else f"[{inside}]") + space


def value(chance, depth):
    kind = chance.randrange(9 if depth < 3 else 6)
    if kind >= 6:
        return container(chance, depth, kind > 6)
    words = ["null", "true", "false"]
    return number(chance) if kind < 3 else string(chance) if kind < 5 else chance.choice(words)


def damaged(chance, text):
    for _ in range(chance.choice([1, 1, 2])):
        at, junk = chance.randrange(len(text) + 1), chance.choice([*JUNK, chance.randbytes(1)])
        rest = chance.choice([*[text[at:], text[at + 1 :]] * 4, text[at + 3 :], b"}"])
        text = text[:at] + junk + rest
    return text


def expected(text):
    """What msgspec makes of it, or None if that is not a plain object."""

    def unique(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return dict(pairs)

    try:
        record = msgspec.json.decode(text)
        packed = msgspec.msgpack.encode(record)
        by_float = json.loads(text, object_pairs_hook=unique)
    except (msgspec.DecodeError, ValueError, OverflowError):
        return None
    assert packed == msgspec.msgpack.encode(by_float), text
    return record if type(record) is dict else None


def check(text):
    """True if it is read. It has a buffer of its own, so that reading past it is an error."""
    alone, record = ByteStrings(text, np.array([0]), np.array([len(text)])), expected(text)
    found, [refused] = WHOLE.read(alone)
    if refused and record is not None and text.count(b"[" * 50):
        return False  # It is nested too deeply.
    assert found[()][0] == msgspec.msgpack.encode(record) and refused == (record is None), text

    found, [refused] = PARTS.read(alone)
    assert refused == (record is None or type(record.get("b", {})) is not dict), text
    parts = [None] * 3 if refused else [record, record.pop("a", None), record.get("b", {}).get("é")]
    assert [column[0] for column in found.values()] == list(map(msgspec.msgpack.encode, parts)), (
        text
    )
    return record is not None


def check_sharing(texts):
    """Sharing a value among a batch's messages changes no result."""
    (cut, refused), (shared, also) = (r.read(ByteStrings.of(texts)) for r in (CUTTING, SHARING))
    assert list(map(list, cut.values())) == list(map(list, shared.values())), texts
    assert refused.tolist() == also.tolist(), texts


def fuzz(cases, seed=1):
    if numba.config.BOUNDSCHECK:
        with pytest.raises(IndexError):  # This is told of bytes that are not there.
            WHOLE.read(ByteStrings(b"{}", np.array([0]), np.array([3])))
    chance, outcomes = Random(seed), Counter()
    for _ in range(cases // 5):
        whole = container(chance, 0, is_object=True).encode()
        texts = [whole, *(damaged(chance, whole) for _ in range(4))]
        for text in texts:
            outcomes[
                "whole" if text is whole else "damaged", "read" if check(text) else "refused"
            ] += 1
        check_sharing(chance.choices([*texts, whole, b"{}"], k=8))
    return outcomes


if __name__ == "__main__":
    print(dict(fuzz(int(sys.argv[1]))))
