"""JSON's strings, numbers and words, written as the MessagePack that msgspec would make of them.

Each function reads `text` from `at`, writes `packed` from `size`, and returns where both go on.
`at` comes back as REFUSED for what is not JSON, or what MessagePack cannot hold. The text must end
in a closing brace, which stops every loop but a string's.
"""

import math
from fractions import Fraction

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.wire import FIXARRAY, FIXMAP, FIXSTR, NIL
from stream_svm.features.values import strtod

REFUSED = -1
_FALSE, _TRUE, _FLOAT64, _UINT8, _INT8 = 0xC2, 0xC3, 0xCB, 0xCC, 0xD0
_STR8, _ARRAY16, _MAP16 = 0xD9, 0xDC, 0xDE

_WORDS = np.frombuffer(b"null true false ", np.uint8)
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array(["0123456789abcdef".find(chr(byte).lower()) for byte in range(256)])

_SAFE_DIGITS = 19
"""Every whole number with this many digits fits in 64 bits."""
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_WIDEST_POWER = 64
_POWERS = [Fraction(10) ** power for power in range(-_WIDEST_POWER, _WIDEST_POWER + 1)]
_SCALES = np.array([2.0 ** math.frexp(power)[1] for power in _POWERS])
_TOP_BITS = np.array(
    [int(power / Fraction(scale) * 2**64) for power, scale in zip(_POWERS, _SCALES, strict=True)],
    np.uint64,
)
"""A power of ten is these 64 bits, as a fraction of 1, times its scale."""


@compiled
def byte_at(data: Bytes, at: int) -> int:
    return np.int64(data[np.uint64(at)]).item()


@compiled
def _put(packed: Bytes, size: int, tag: int, value: int, width: int) -> int:
    packed[np.uint64(size)] = tag
    for i in range(width):
        packed[np.uint64(size + width - i)] = value >> 8 * i & 255
    return size + 1 + width


@compiled
def put_header(packed: Bytes, start: int, size: int, kind: int, count: int) -> int:
    """Finish the map, array or string for whose header one byte was left at `start`."""
    if count < (32 if kind == FIXSTR else 16):
        packed[np.uint64(start)] = kind + count
        return size
    tag, width = _MAP16 if kind == FIXMAP else _ARRAY16 if kind == FIXARRAY else _STR8 + 1, 2
    if count >= 1 << 16:
        tag, width = tag + 1, 4
    elif count < 256 and kind == FIXSTR:
        tag, width = _STR8, 1
    for i in range(size - start - 1):
        packed[np.uint64(size - 1 - i + width)] = packed[np.uint64(size - 1 - i)]
    _put(packed, start, tag, count, width)
    return size + width


@compiled
def read_word(text: Bytes, at: int, packed: Bytes, size: int) -> tuple[int, int]:
    first = byte_at(text, at)
    letter, tag = (0, NIL) if first == ord("n") else (5, _TRUE)
    if first == ord("f"):
        letter, tag = 10, _FALSE
    while byte_at(text, at) == _WORDS[letter] and _WORDS[letter] != ord(" "):
        at, letter = at + 1, letter + 1
    return (at if _WORDS[letter] == ord(" ") else REFUSED), _put(packed, size, tag, 0, 0)


@compiled
def read_string(text: Bytes, at: int, end: int, packed: Bytes, size: int) -> tuple[int, int]:
    """From just past the opening quote. The bytes that it writes still need their header."""
    while 0 <= at < end:
        byte = byte_at(text, at)
        if byte == ord('"'):
            return at + 1, size
        if ord(" ") <= byte < 128 and byte != ord("\\"):
            packed[np.uint64(size)] = byte
            at, size = at + 1, size + 1
        else:
            code, at = _read_escape(text, at + 1) if byte == ord("\\") else _read_utf8(text, at)
            if code < 0 or 0xD800 <= code < 0xE000 or code > 0x10FFFF:
                break
            size = _put_utf8(packed, size, code)
    return REFUSED, size


@compiled
def _read_utf8(text: Bytes, at: int) -> tuple[int, int]:
    """A character of several bytes, in its shortest form. Anything else is a negative code."""
    first = byte_at(text, at)
    if not 0xC0 <= first < 0xF8:
        return REFUSED, at
    more = 1 if first < 0xE0 else 2 if first < 0xF0 else 3
    code = first & 63 >> more
    for i in range(1, 1 + more):
        if byte_at(text, at + i) >> 6 != 2:
            return REFUSED, at
        code = code << 6 | byte_at(text, at + i) & 63
    return (code if _following_bytes(code) == more else REFUSED), at + 1 + more


@compiled
def _following_bytes(code: int) -> int:
    return int(code >= 0x80) + int(code >= 0x800) + int(code >= 0x10000)


@compiled
def _put_utf8(packed: Bytes, size: int, code: int) -> int:
    more = _following_bytes(code)
    packed[size] = (0xFF80 >> more & 255 if more else 0) | code >> 6 * more
    for i in range(1, 1 + more):
        packed[size + i] = 128 | code >> 6 * (more - i) & 63
    return size + 1 + more


@compiled
def _read_escape(text: Bytes, at: int) -> tuple[int, int]:
    if byte_at(text, at) != ord("u"):
        return byte_at(_UNESCAPED, byte_at(text, at)) or REFUSED, at + 1
    code = _read_hex(text, at + 1)
    if 0xD800 <= code < 0xDC00 and text[at + 5] == ord("\\") and text[at + 6] == ord("u"):
        low = _read_hex(text, at + 7) - 0xDC00
        return (0x10000 + (code - 0xD800 << 10) + low if 0 <= low < 0x400 else REFUSED), at + 11
    return code, at + 5


@compiled
def _read_hex(text: Bytes, at: int) -> int:
    code = 0
    for i in range(at, at + 4):
        if _HEX[text[i]] < 0:
            return REFUSED
        code = code << 4 | _HEX[text[i]]
    return code


@compiled
def _read_digits(text: Bytes, at: int, digits: np.uint64) -> tuple[int, np.uint64]:
    """Append the digits at `at` to `digits`, modulo 2⁶⁴. Return where they end, and the result."""
    digit = np.uint64(byte_at(text, at) - ord("0"))
    while digit < np.uint64(10):
        at, digits = at + 1, digits * np.uint64(10) + digit
        digit = np.uint64(byte_at(text, at) - ord("0"))
    return at, digits


@compiled
def read_number(text: Bytes, at: int, packed: Bytes, size: int) -> tuple[int, int]:
    negative = int(byte_at(text, at) == ord("-"))
    first = at + negative
    point, digits = _read_digits(text, first, np.uint64(0))
    if point == first or (point > first + 1 and byte_at(text, first) == ord("0")):
        return REFUSED, size
    at, count, power = point, point - first, 0
    if byte_at(text, at) == ord("."):
        at, digits = _read_digits(text, at + 1, digits)
        count, power = at - first - 1, point + 1 - at
        if not power:
            return REFUSED, size
    if byte_at(text, at) | 32 == ord("e"):
        sign = byte_at(text, at + 1)
        start = at + 1 + (sign == ord("-") or sign == ord("+"))
        at, exponent = _read_digits(text, start, np.uint64(0))
        if at == start:
            return REFUSED, size
        exponent = exponent if at - start < 10 else np.uint64(2**32)  # Left to strtod.
        power += np.int64(exponent).item() * (-1 if sign == ord("-") else 1)
    if at == point:
        has_twenty = count == 20 and text[first] == ord("1") and digits >= np.uint64(10**19)
        if (count > _SAFE_DIGITS and not has_twenty) or (negative and digits > np.uint64(2**63)):
            return REFUSED, size
        return at, _put_integer(packed, size, digits, negative)

    zeros = first
    while count > _SAFE_DIGITS and (text[zeros] == ord("0") or text[zeros] == ord(".")):
        count, zeros = count - (text[zeros] == ord("0")), zeros + 1
    number = _times_power_of_ten(digits, power) if count <= _SAFE_DIGITS else math.nan
    if not number < math.inf:
        number = strtod(np.uintp(np.int64(text.ctypes.data) + first), np.uintp(0))
        at = at if number < math.inf else REFUSED
    bits = np.float64(number).view(np.int64).item() | negative << 63
    return at, _put(packed, size, _FLOAT64, bits, 8)


@compiled
def _put_integer(packed: Bytes, size: int, digits: np.uint64, negative: int) -> int:
    value = -np.int64(digits).item() if negative else np.int64(digits).item()
    negative = negative and value < 0
    if digits <= np.uint64(32 if negative else 127):
        return _put(packed, size, value & 255, 0, 0)
    bits, order = (digits - np.uint64(1)) * np.uint64(2) if negative else digits, 0
    while order < 3 and bits >> np.uint64(8 << order):
        order += 1
    return _put(packed, size, (_INT8 if negative else _UINT8) + order, value, 1 << order)


@compiled
def _times_power_of_ten(digits: np.uint64, power: int) -> float:
    """The nearest float, or NaN for the few that are too close to call.

    If both factors are floats exactly, one operation rounds rightly (Clinger). Otherwise the top
    64 bits of their product are less than 2 too small, which matters only beside a tie (Lemire).
    """
    if digits <= np.uint64(2**53) and abs(power) < len(_EXACT_POWERS):
        whole, factor = float(np.int64(digits)), _EXACT_POWERS[np.uint64(abs(power))]
        return float(whole / factor if power < 0 else whole * factor)
    if abs(power) > _WIDEST_POWER or not digits:
        return math.nan
    shift = leading_zeros(digits)
    top = _high_half(digits << shift, _TOP_BITS[power + _WIDEST_POWER])
    tie = 512 << np.int64(top >> np.uint64(63))
    if tie - 1 <= np.int64(top) & 2 * tie - 1 <= tie:
        return math.nan
    return float(float(top) * _SCALES[power + _WIDEST_POWER] / float(np.uint64(1) << shift))


@compiled
def _high_half(a: np.uint64, b: np.uint64) -> np.uint64:
    """The top 64 of the 128 bits of a times b."""
    half, low = np.uint64(32), np.uint64(2**32 - 1)
    middle = (a >> half) * (b & low) + ((a & low) * (b & low) >> half)
    other = (a & low) * (b >> half) + (middle & low)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)
