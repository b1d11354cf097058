"""A column of byte strings behaves as the list that it stands for."""

from random import Random

import numpy as np
import pytest

from stream_svm.compiled.strings import ByteStrings


@pytest.mark.parametrize("count", [0, 1, 15, 16, 2500, 2**16])
def test_it_is_cut_picked_and_gathered_as_a_list_is(count):
    chance = Random(count)
    sizes = [None, 0, 1, 9] + [255, 256, 2**16] * (count < 100)
    strings = [None if n is None else chance.randbytes(n) for n in chance.choices(sizes, k=count)]
    column, rows = ByteStrings.of(strings), chance.sample(range(count), count // 2)
    assert list(column) == column.tolist() == strings
    assert [column[row] for row in rows[:50]] == [strings[row] for row in rows[:50]]
    gathered = ByteStrings.gathered([column[3:9], column[np.array(rows, int)]])
    assert gathered.tolist() == strings[3:9] + [strings[row] for row in rows]
    assert gathered.data.tobytes() == b"".join(filter(None, gathered))


def test_text_is_refused():
    with pytest.raises(TypeError, match="bytes or None"):
        ByteStrings.of([b"a", "b"])
