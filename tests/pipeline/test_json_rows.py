"""Columns are written as msgspec would write their rows."""

from random import Random

import msgspec
import numpy as np
import pytest

from stream_svm.pipeline.json_rows import Coded, encode_rows

VALUES = [None, True, -7, 2**70, 0.1, -1e-300, float("nan"), "", 'a"\n\\\x00é😀', {"a": ["\n"]}]
COUNTS = [0, 2**63 - 1, *(10**digits - less for digits in range(1, 19) for less in (0, 1))]


@pytest.mark.parametrize("length", [0, 1, 500])
def test_each_kind_of_column_agrees_with_msgspec(length):
    chance = Random(length)
    listed, counts = chance.choices(VALUES, k=length), chance.choices(COUNTS, k=length)
    codes = chance.choices(range(-1, len(VALUES)), k=length)
    columns = {
        'a "name"': listed,
        "count": np.array(counts, np.int64),
        "code": Coded(VALUES, np.array(codes, np.int64)),
        "last": listed[::-1],
    }
    rows = zip(listed, counts, [VALUES[code] for code in codes], listed[::-1], strict=True)
    expected = [msgspec.json.encode(dict(zip(columns, row, strict=True))) for row in rows]
    encoded = encode_rows(columns, length)
    assert encoded.tolist() == expected
    assert encoded.data.tobytes() == b"".join(line + b"\n" for line in expected)
