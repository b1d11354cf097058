"""One record for each entity value, found by its key. When it is full, the longest idle goes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Flags, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.features.tokens import scatter
from stream_svm.limits import NO_TIME
from stream_svm.model.storage.sections import record

MOST_FOLLOWED = 8
NO_ROW = 0

_ZERO, _THREE = np.float32(0), np.zeros(3, np.float32)
SUMMARY = record(
    rows=1,  # in use, counting NO_ROW
    visits=0,  # examples' values seen so far
    last_times=np.full(2, NO_TIME),  # of the last two examples
    learned=0.0,
    positive_share=0.0,  # of the examples lately learned, whatever their entity
    followed=0,
    followed_keys=np.zeros(MOST_FOLLOWED, np.uint64),  # the first numeric fields that were met
)
ENTITY = record(
    key=np.uint64(0),
    visit=0,  # the number of its last one
    time=0,  # that the rest is as of
    stragglers=0,  # examples in a row from long before `time`
    count=_THREE,  # of its examples, at each half-life
    resolved=_THREE,  # of those that have been learned
    positives=_THREE,
    idle=_ZERO,  # seconds since its last example
    run=_ZERO,  # positives in a row
    run_age=_ZERO,  # seconds since the first of those
)
FOLLOWED = record(seen=_ZERO, usual=_ZERO, usual_size=_ZERO, lately=_ZERO)
LINKS = record(same_bucket=np.int32(0), older=np.int32(0), newer=np.int32(0))


class EntityTable(NamedTuple):
    summary: Records
    entities: Records
    numbers: Records
    """[row, followed field]."""

    # What follows is not stored.
    changed: Flags
    buckets: NDArray[np.int32]
    links: Records
    """The rows form a ring in the order of their visits, which NO_ROW closes."""
    limit: int


@compiled
def find(table: EntityTable, key: np.uint64) -> int:
    row = table.buckets[_bucket(table, key)]
    while row != NO_ROW and table.entities[row].key != key:
        row = table.links[row].same_bucket
    return np.int64(row).item()


@compiled
def visit(table: EntityTable, key: np.uint64, row: int) -> int:
    """Make a key the least idle, and return its row. `row` is what `find` gave."""
    summary = table.summary[0]
    if row == NO_ROW:
        if summary.rows <= table.limit:
            row, summary.rows = summary.rows, summary.rows + 1
        else:
            row = table.links[NO_ROW].newer
            _unchain(table, row)
        table.entities[row] = table.entities[NO_ROW]
        for field in range(table.numbers.shape[1]):
            table.numbers[row, field] = table.numbers[NO_ROW, field]
        table.entities[row].key = key
        _chain(table, row)
    summary.visits += 1
    table.entities[row].visit = summary.visits
    table.changed[row] = True
    _make_newest(table.links, row)
    return row


@entry_point
def unindex(table: EntityTable, rows: Ints) -> None:
    """Call it before these rows are overwritten."""
    for row in rows:
        if table.entities[row].visit:
            _unchain(table, row)


@entry_point
def index(table: EntityTable, rows: Ints, visits: int) -> None:
    """Take in rows that are in the order of their visits. Those after `visits` are the newest."""
    for row in rows:
        _chain(table, row)
        if table.entities[row].visit > visits:
            _make_newest(table.links, row)


@compiled
def _bucket(table: EntityTable, key: np.uint64) -> int:
    return scatter(key) & (len(table.buckets) - 1)


@compiled
def _chain(table: EntityTable, row: int) -> None:
    bucket = _bucket(table, table.entities[row].key)
    table.links[row].same_bucket, table.buckets[bucket] = table.buckets[bucket], row


@compiled
def _unchain(table: EntityTable, row: int) -> None:
    bucket, after = _bucket(table, table.entities[row].key), table.links[row].same_bucket
    before = table.buckets[bucket]
    if before == row:
        table.buckets[bucket] = after
        return
    while table.links[before].same_bucket != row:
        before = table.links[before].same_bucket
    table.links[before].same_bucket = after


@compiled
def _make_newest(links: Any, row: int) -> None:
    link = links[row]
    if links[link.older].newer == row:  # It is in the ring.
        links[link.older].newer, links[link.newer].older = link.newer, link.older
    link.older, link.newer = links[NO_ROW].older, NO_ROW
    links[link.older].newer = links[NO_ROW].older = row
