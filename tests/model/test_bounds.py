"""CI sets NUMBA_BOUNDSCHECK=1, under which compiled code checks every index."""

import numba
import numpy as np
import pytest

from stream_svm.model.storage.index import Index


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="NUMBA_BOUNDSCHECK is not set")
def test_a_wrong_index_is_caught_even_in_inlined_code():
    with pytest.raises(IndexError):
        Index.of(np.zeros(2, [("key", "u8"), ("other", "u8")]), np.array([2]))
