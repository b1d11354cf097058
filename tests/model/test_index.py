"""The index and the table that all stored rows share, against a dict."""

import numpy as np
import pytest

from stream_svm.model.storage.index import ABSENT, Index
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table

ROW = record(key=np.uint64(0), value=0)


@pytest.mark.parametrize("seed", range(5))
def test_rows_are_found_after_any_additions_and_removals(seed):
    random, rows, expected = np.random.default_rng(seed), np.zeros(15, ROW), {}
    index = Index.of(rows, np.arange(0))
    with np.errstate(over="ignore"):  # Hashing wraps around.
        for row, key in random.integers(1, [15, 40], (300, 2)).tolist():
            if key in expected:
                continue
            if expected.pop(int(rows["key"][row]), None):
                index.remove(row)
            rows["key"][row], expected[key] = key, row
            index.add(row)
            found = [index.find(np.uint64(each)) for each in range(1, 40)]
            assert found == [expected.get(each, ABSENT) for each in range(1, 40)]


def test_a_delta_holds_the_changed_rows_and_a_snapshot_all_in_use():
    table, follower = Table.of(ROW, 4), Table.of(ROW, 8)
    table.put([0, 2], (1, 5))
    follower.load("t", table.dump("t", whole=False))
    table.mark_clean()
    table = table.grown(8)
    table.edit(7).value = 9
    delta = table.dump("t", whole=False)
    assert delta["t_rows"].tolist() == [7]
    follower.load("t", delta)
    assert follower.dump("t", whole=False) == {}
    assert follower.dump("t", whole=True)["t_rows"].tolist() == [0, 2, 7]
    assert follower.rows.tolist() == table.rows.tolist()
