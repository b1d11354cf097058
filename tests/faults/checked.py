"""Part of `make checked`, under which compiled code checks every index."""

import numpy as np
import pytest

from stream_svm.model.storage.index import Index
from tests.faults.simulation import simulate


def test_a_wrong_index_is_caught_even_in_inlined_code():
    with pytest.raises(IndexError):
        Index.of(np.zeros(2, [("key", "u8"), ("other", "u8")]), np.array([2]))


@pytest.mark.parametrize("seed", range(8))
def test_the_simulation(seed):
    assert simulate(seed)
