"""A model's `--entity` history: growing its table, storing it, and running examples through it."""

from collections.abc import Sequence

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.errors import BadUsage
from stream_svm.features.tokens import MAX_NAME_BYTES, this_thread
from stream_svm.features.walk import Rules, rules_for
from stream_svm.limits import NO_TIME
from stream_svm.model.batches import SAVED, Examples
from stream_svm.model.entities.enrich import (
    MOST_BYTES_PER_ENTITY,
    EntityBatch,
    EntityFields,
    enrich,
    switch_reports,
)
from stream_svm.model.entities.table import (
    ENTITY,
    FOLLOWED,
    LINKS,
    MOST_FOLLOWED,
    MOST_REPORTS,
    NO_ROW,
    REPORT,
    SUMMARY,
    EntityTable,
    reindex,
    unindex,
)
from stream_svm.model.eras import Eras
from stream_svm.model.storage.index import Index
from stream_svm.model.storage.sections import Arrays, Sections, from_sections
from stream_svm.model.storage.table import Stored, Table, allocated, resized
from stream_svm.options import ModelOptions

MOST_ENTITY_FIELDS = 32
MOST_ENTITIES = 100_000_000
_USUAL_BYTES_PER_ENTITY = 100


class Entities:
    """The history of each entity value. Every example changes it, and shards do not share it."""

    def __init__(self, options: ModelOptions, binary: bool) -> None:
        names = [name.encode(errors="replace") for name in dict.fromkeys(options.entity)]
        if len(names) > MOST_ENTITY_FIELDS or max(map(len, names)) >= MAX_NAME_BYTES:
            raise BadUsage(
                f"--entity takes at most {MOST_ENTITY_FIELDS} fields, "
                f"with names under {MAX_NAME_BYTES} bytes"
            )
        if not 1 <= options.max_entities <= MOST_ENTITIES:
            raise BadUsage(f"--max-entities must be 1 to {MOST_ENTITIES:,}")
        unread = {*options.ignore, *options.text, *options.categorical, *options.datetime}
        ignore = tuple(unread.union(options.per) - set(options.entity))
        read = ModelOptions(categorical=options.entity, numeric=options.numeric, ignore=ignore)
        self._fields = EntityFields(
            rules=rules_for(read.with_reading_of(options)),
            names=np.frombuffer(b"".join(names), np.uint8),
            name_bounds=np.cumsum([0, *map(len, names)]),
            binary=binary,
            numbers=np.zeros(MOST_FOLLOWED, np.int64),
            copy=np.zeros(1, ENTITY),
        )
        self._table = _empty_table(options.max_entities)
        self.evicted_idle_ms: int | None = None
        """For how long a value had been idle, when it was lately pushed out. It is not stored."""

    @classmethod
    def of(
        cls, options: ModelOptions, multiclass: bool, sources: Sequence["Entities"] = ()
    ) -> "Entities | None":
        """None without `--entity`. It starts with the latest record of each value in `sources`."""
        entities = cls(options, binary=not multiclass) if options.entity else None
        if entities and sources:
            entities._take_over(sources)
        return entities

    @property
    def size(self) -> int:
        """How many values are remembered."""
        return int(self._table.summary["rows"][0]) - 1

    @property
    def rules(self) -> Rules:
        """The rules for reading the entity fields, which the model's own rules may ignore."""
        return self._fields.rules

    def enrich(self, examples: Examples, times: Ints, stamp: float | None) -> Examples:
        """The same examples, with their entities' features. With no stamp, labels are ignored."""
        n, fields, late = len(examples.starts), len(self._fields.name_bounds) - 1, examples.late
        times = np.ascontiguousarray(times, np.int64)
        self._table.summary["waits"] |= bool(late)
        steps = EntityBatch(
            data=np.frombuffer(examples.data or b"\0", np.uint8),
            starts=np.ascontiguousarray(examples.starts, np.int64),
            labels=np.ascontiguousarray(examples.labels, np.int64),
            weights=np.ascontiguousarray(examples.weights, np.float64),
            actions=examples.actions,
            sources=examples.sources,
            times=times,
            dates=late.dates if late else times,
            saved=late.saved if late else np.zeros(n, SAVED),
            from_stream=examples.from_stream,
            usual=max(late.assumed, 0) if late else 0,
            stamp=stamp or 0.0,
            coverage=np.ones(n),
        )
        new = steps.sources == np.arange(n)
        self._make_room(self.size + fields * int(new.sum()) * examples.from_stream, fields * n)
        room = len(steps.data) + fields * (n * _USUAL_BYTES_PER_ENTITY + MOST_BYTES_PER_ENTITY)
        out, bounds, done = np.empty(room, np.uint8), np.zeros(n + 1, np.int64), 0
        tokens, idlest = this_thread.tokens, self._idlest()
        while (done := enrich(self._table, self._fields, tokens, steps, out, bounds, done)) < n:
            if self._table.numbers.rows.shape[1] < self._table.summary["followed"][0]:
                self._make_room(self.size)
            else:
                out = resized(out, 2 * len(out))

        self._note_eviction(*idlest)

        # A late label goes with its example as that was scored, even if it was just now.
        starts, in_batch = steps.starts.copy(), steps.sources < n
        starts[in_batch] = len(examples.data) + bounds[steps.sources[in_batch]]
        data = b"".join([examples.data, out[: bounds[-1]].data])
        return examples._replace(data=data, starts=starts, coverage=steps.coverage)

    def _idlest(self) -> tuple[int, int, int]:
        """The row that is the next to be pushed out, with its key and its time."""
        row = int(self._table.links["newer"][NO_ROW])
        entity = self._table.entities.rows[row]
        return row, int(entity["key"]), int(entity["time"])

    def _note_eviction(self, row: int, key: int, time: int) -> None:
        successor = self._table.entities.rows[row]
        if successor["key"] != key and NO_TIME not in (time, successor["time"]):
            self.evicted_idle_ms = max(int(successor["time"]) - time, 0)

    def rewind(self, eras: Eras) -> None:
        """Keep just the reports that the model still holds after a rollback."""
        reports = self._table.reports
        used = reports.stored_rows(whole=True)
        used = used[np.argsort(reports.rows["stamp"][used], kind="stable")]
        held, applied = eras.hold(reports.rows["stamp"][used]), reports.rows["applied"][used]
        switch_reports(self._table, np.r_[used[applied & ~held][::-1], used[held & ~applied]])

    def _make_room(self, values: int, more_reports: int = 0) -> None:
        """Make room for that many in all, up to the limit, and for every field followed."""
        table, size = self._table, len(self._table.links)
        width = int(table.summary["followed"][0])
        if min(values, table.limit) >= size:
            size = min(max(values, size + size // 2), table.limit) + 1
            entities = table.entities.grown(size)
            by_key = Index.of(entities.rows, entities.stored_rows(whole=True))
            links = resized(table.links, size)
            table = table._replace(entities=entities, by_key=by_key, links=links)
        if table.numbers.rows.shape != (size, width):
            table = table._replace(numbers=table.numbers.grown(size, width))
        reports = min(table.summary["reports"][0] + more_reports, MOST_REPORTS)
        if table.summary["waits"][0] and reports > len(table.reports.rows):
            table = table._replace(reports=table.reports.grown(min(2 * reports, MOST_REPORTS)))
        self._table = table

    @property
    def stored(self) -> Stored:
        table = self._table
        stored = Stored(summary=table.summary, entities=table.entities, numbers=table.numbers)
        return Stored(stored, reports=table.reports)

    def load(self, sections: Sections) -> None:
        self._load(from_sections(sections, self.stored.types()))

    def _load(self, arrays: Arrays) -> None:
        visits = int(self._table.summary["visits"][0])
        self._table.summary[:] = arrays.get("summary", self._table.summary)
        self._make_room(self.size)
        if "reports" in arrays:
            self._table.reports.load("reports", arrays)
        if "entities" in arrays:
            rows = arrays["entities_rows"].astype(np.int64)
            unindex(self._table, rows)
            self.stored.load(arrays)
            reindex(self._table, rows[np.argsort(arrays["entities"]["visit"])], visits)

    def forget(self, key: int) -> bool:
        """Remove the value with this key, and say whether it was there."""
        size = self.size
        self._take_over([self], but=key)
        return self.size < size

    def _take_over(self, others: Sequence["Entities"], but: int | None = None) -> None:
        """Become the latest record of each value in `others`, as far as the limit allows."""
        tables = [other._table for other in others]
        summary = tables[0].summary.copy()
        entities = np.concatenate([t.entities.rows[1 : t.summary["rows"][0]] for t in tables])
        numbers = np.concatenate([_numbers_as(table, summary) for table in tables])
        newest_first = np.lexsort([entities["visit"], entities["time"] * (len(tables) > 1)])[::-1]
        newest_first = newest_first[entities["key"][newest_first] != but]
        _, firsts = np.unique(entities["key"][newest_first], return_index=True)
        kept = newest_first[np.sort(firsts)[: self._table.limit]][::-1]

        entities, rows = entities[kept], np.arange(1, len(kept) + 1)
        entities["visit"], summary["visits"], summary["rows"] = rows, len(kept), len(kept) + 1
        self._table = _empty_table(self._table.limit)
        reports = _latest_reports(tables, entities["key"])
        summary["reports"], summary["waits"] = len(reports), any(t.summary["waits"] for t in tables)
        arrays = {"summary": summary, "entities": entities, "numbers": numbers[kept]}
        arrays |= {"reports": reports, "reports_rows": np.arange(len(reports))}
        self._load(arrays | {"entities_rows": rows, "numbers_rows": rows})


def _empty_table(limit: int) -> EntityTable:
    entities = Table.of(ENTITY, 2)
    return EntityTable(
        summary=allocated(SUMMARY, 1),
        entities=entities,
        numbers=Table.of(FOLLOWED, 2, 0),
        reports=Table.of(REPORT, 0),
        by_key=Index.of(entities.rows, np.arange(0)),
        links=allocated(LINKS, 2),
        limit=limit,
    )


def _latest_reports(tables: Sequence[EntityTable], keys: Records) -> Records:
    """The reports on these keys, oldest first. A key in several tables has those of the first."""
    reports = np.zeros(0, REPORT)
    for table in tables:
        own = table.reports.rows[table.reports.stored_rows(whole=True)]
        own = own[~np.isin(own["key"], reports["key"]) & np.isin(own["key"], keys)]
        reports = np.concatenate([reports, own], dtype=REPORT)
    return reports[np.argsort(reports["stamp"], kind="stable")[-MOST_REPORTS:]]


def _numbers_as(table: EntityTable, summary: Records) -> Records:
    """A table's numbers, in the order of the fields that `summary` follows."""
    own = table.summary["followed_keys"][0, : table.summary["followed"][0]].tolist()
    wanted = summary["followed_keys"][0, : summary["followed"][0]].tolist()
    numbers = np.zeros((table.summary["rows"][0] - 1, len(wanted)), FOLLOWED)
    for field, key in enumerate(wanted):
        if key in own:
            numbers[:, field] = table.numbers.rows[1 : len(numbers) + 1, own.index(key)]
    return numbers
