"""The compiled JSON reader gives the bytes that msgspec would."""

import json
from random import Random

import msgspec
import pytest

from stream_svm.compiled.strings import ByteStrings
from stream_svm.messages.transcoder import COPY, FORBID, SHARE, Transcoder
from tests.messages.fuzz import WHOLE, check, fuzz, number


def test_random_and_damaged_json_is_read_as_msgspec_reads_it():
    outcomes = fuzz(4000)
    assert min(outcomes[kind, "read"] for kind in ("whole", "damaged")) > 200
    assert outcomes["damaged", "refused"] > 1000


def test_floats_are_read_as_float_reads_them():
    chance = Random(2)
    texts = [text for _ in range(40_000) if not (text := number(chance)).lstrip("-").isdigit()]
    texts += ["-0.0", "0e999", "1e-999", "5e-324", "1.7976931348623157e308", "0." + "0" * 30]
    found, [refused] = WHOLE.read(ByteStrings.of([b'{"x":[%b]}' % ",".join(texts).encode()]))
    assert not refused
    assert repr(msgspec.msgpack.decode(found[()][0])["x"]) == repr(list(map(float, texts)))


@pytest.mark.parametrize("size", [2**16 - 1, 2**16])
def test_the_longest_headers_and_the_densest_text_fit(size):
    for value in "x" * size, [0.1] * size, dict.fromkeys(map(str, range(size)), 0):
        assert check(json.dumps({"x": value}, separators=(",", ":")).encode())


def test_a_run_of_the_same_object_is_stored_once():
    texts = [b'{"a":{"x":1},"b":%d}' % n for n in range(3)] + [b'{"a":{"x":2}}']
    found, _ = Transcoder({("a",): SHARE}).read(ByteStrings.of(texts))
    assert len(set(found["a",].starts)) == 2


def test_a_refused_message_leaves_nothing_and_spoils_no_other():
    reader = Transcoder({("a",): COPY, ("b",): FORBID})
    texts = [b'{"a":1}', b'{"a":2,"b":0}', None, b'{"a":3', b"}", b"", b"{}", b'{"a":4}']
    found, refused = reader.read(ByteStrings.of(texts))
    assert list(map(msgspec.msgpack.decode, found["a",])) == [1, *[None] * 6, 4]
    assert refused.tolist() == [False, *[True] * 5, False, False]
