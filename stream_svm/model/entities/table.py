"""One record for each entity value, found by its key. When it is full, the longest idle goes."""

from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.limits import NO_TIME
from stream_svm.model.storage.index import Index
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table

MOST_FOLLOWED = 8
NO_ROW = 0

_ZERO, _THREE = np.float32(0), np.zeros(3, np.float32)
SUMMARY = record(
    rows=1,  # in use, counting NO_ROW
    visits=0,  # examples' values seen so far
    last_times=np.full(2, NO_TIME),  # of the last two examples
    age=0.0,  # seconds that the examples span
    learned=0.0,
    positive_share=0.0,  # of the examples lately learned, whatever their entity
    followed=0,
    followed_keys=np.zeros(MOST_FOLLOWED, np.uint64),  # the first numeric fields that were met
    waits=False,  # whether examples have ever waited for their labels
    reports=0,  # how many reports have been made
)
ENTITY = record(
    key=np.uint64(0),
    visit=0,  # the value of `visits` at its last example
    time=0,  # the time to which the other fields have faded
    stragglers=0,  # examples in a row from long before `time`
    count=_THREE,  # of its examples, at each half-life
    resolved=_THREE,  # of those that have been learned
    positives=_THREE,
    idle=_ZERO,  # seconds since its last example
    run=_ZERO,  # positives in a row
    run_age=_ZERO,  # seconds since the first of those
    count_7d=_ZERO,
    reported=_THREE,  # its examples that are now known to be positive, each as of its own time
    reported_by_day=np.zeros(32, np.uint8),  # the same, by how many days before `time`, up to 255
)
FOLLOWED = record(seen=_ZERO, usual=_ZERO, usual_size=_ZERO, lately=_ZERO)
MOST_REPORTS = 1 << 19
REPORT = record(key=np.uint64(0), date=0, stamp=0.0, change=np.int8(0), applied=False)
"""A change of an entity's `reported`. The last MOST_REPORTS are kept, for a rollback to undo."""
LINKS = record(older=np.int32(0), newer=np.int32(0))


class EntityTable(NamedTuple):
    summary: Records
    entities: Table
    numbers: Table
    """[row, followed field]."""
    reports: Table
    by_key: Index
    links: Records
    """The rows form a ring in the order of their visits, which NO_ROW closes."""
    limit: int

    @compiled
    def find(self, key: np.uint64) -> int:
        """The key's row, or else NO_ROW, whose record is that of a value never seen."""
        return max(self.by_key.find(key), NO_ROW)

    @compiled
    def visit(self, key: np.uint64, row: int) -> int:
        """Make a key the most recently used, and return its row. `row` is what `find` gave."""
        summary = self.summary[0]
        if row == NO_ROW:
            if summary.rows <= self.limit:
                row, summary.rows = summary.rows, summary.rows + 1
            else:
                row = self.links[NO_ROW].newer
                self.by_key.remove(row)
            self.entities.put(row, self.entities.rows[NO_ROW])
            self.numbers.mark_dirty(row)
            for field in range(self.numbers.rows.shape[1]):
                self.numbers.rows[row, field] = self.numbers.rows[NO_ROW, field]
            self.entities.edit(row).key = key
            self.by_key.add(row)
        summary.visits += 1
        self.entities.edit(row).visit = summary.visits
        _make_newest(self.links, row)
        return row


@entry_point
def unindex(table: EntityTable, rows: Ints) -> None:
    """Call it before these rows are overwritten."""
    for row in rows:
        if table.entities.rows[row].visit:
            table.by_key.remove(row)


@entry_point
def reindex(table: EntityTable, rows: Ints, visits: int) -> None:
    """Take in rows that are in the order of their visits. Those after `visits` are the newest."""
    for row in rows:
        table.by_key.add(row)
        if table.entities.rows[row].visit > visits:
            _make_newest(table.links, row)


@compiled
def _make_newest(links: Any, row: int) -> None:
    link = links[row]
    if links[link.older].newer == row:  # It is in the ring.
        links[link.older].newer, links[link.newer].older = link.newer, link.older
    link.older, link.newer = links[NO_ROW].older, NO_ROW
    links[link.older].newer = links[NO_ROW].older = row
