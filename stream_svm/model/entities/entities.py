"""A model's `--entity` history: growing its table, storing it, and running examples through it."""

from collections.abc import Sequence

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.errors import BadUsage
from stream_svm.features.tokens import MAX_NAME_BYTES
from stream_svm.features.walk import Rules, rules_for
from stream_svm.model.batches import SCORE_NOW, Examples
from stream_svm.model.entities.enrich import MOST_BYTES_PER_ENTITY, Reading, Steps, enrich
from stream_svm.model.entities.table import (
    ENTITY,
    FOLLOWED,
    LINKS,
    MOST_FOLLOWED,
    SUMMARY,
    EntityTable,
    index,
    unindex,
)
from stream_svm.model.storage.layout import resized
from stream_svm.model.storage.sections import Sections, from_sections, to_sections
from stream_svm.model.work import this_thread
from stream_svm.options import ModelOptions

MOST_ENTITY_FIELDS = 32
MOST_ENTITIES = 100_000_000
_USUAL_BYTES_PER_ENTITY = 100
_TYPES = {"summary": SUMMARY, "rows": np.dtype(np.uint32), "entities": ENTITY, "numbers": FOLLOWED}


class Entities:
    """Traffic changes it, labelled or not. It is its shard's own, and no rollback rewinds it."""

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
        self._reading = Reading(
            rules=rules_for(
                ModelOptions(categorical=options.entity, numeric=options.numeric, ignore=ignore)
            ),
            names=np.frombuffer(b"".join(names), np.uint8),
            name_bounds=np.cumsum([0, *map(len, names)]),
            binary=binary,
            numbers=np.zeros(MOST_FOLLOWED, np.int64),
            copy=np.zeros(1, ENTITY),
        )
        self._table = _empty_table(options.max_entities)

    @property
    def size(self) -> int:
        """How many values are remembered."""
        return int(self._table.summary["rows"][0]) - 1

    @property
    def rules(self) -> Rules:
        """They read the entity fields, which the model's own rules may ignore."""
        return self._reading.rules

    def enrich(self, examples: Examples, times: Ints) -> tuple[Examples, Ints]:
        """The same examples with their entities' features, and where each that is scored ends."""
        n, fields = len(examples.starts), len(self._reading.name_bounds) - 1
        steps = Steps(
            data=np.frombuffer(examples.data or b"\0", np.uint8),
            starts=np.ascontiguousarray(examples.starts, np.int64),
            labels=np.ascontiguousarray(examples.labels, np.int64),
            weights=np.ascontiguousarray(examples.weights, np.float64),
            sources=examples.recall.sources if examples.recall else np.full(n, SCORE_NOW),
            times=np.ascontiguousarray(times, np.int64),
            traffic=examples.traffic,
        )
        scoring = steps.sources == SCORE_NOW
        self._make_room(self.size + fields * int(scoring.sum()) * examples.traffic)
        room = len(steps.data) + fields * (n * _USUAL_BYTES_PER_ENTITY + MOST_BYTES_PER_ENTITY)
        out, bounds, done = np.empty(room, np.uint8), np.zeros(n + 1, np.int64), 0
        tokens = this_thread.work.tokens
        while (done := enrich(self._table, self._reading, tokens, steps, out, bounds, done)) < n:
            if self._table.numbers.shape[1] < self._table.summary["followed"][0]:
                self._make_room(self.size)
            else:
                out = resized(out, 2 * len(out))

        bounds += len(examples.data)
        starts = np.where(scoring, bounds[:-1], steps.starts)
        starts[~scoring] = starts[
            steps.sources[~scoring]
        ]  # As it was scored, if that was just now.
        data = b"".join([examples.data, out[: bounds[-1] - bounds[0]].data])
        return examples._replace(data=data, starts=starts), bounds[1:]

    def _make_room(self, values: int) -> None:
        """Make room for that many in all, up to the limit, and for every field followed."""
        table, size = self._table, len(self._table.entities)
        width = int(table.summary["followed"][0])
        if min(values, table.limit) >= size:
            size = min(max(values, size + size // 2), table.limit) + 1
            table = table._replace(
                entities=resized(table.entities, size),
                changed=resized(table.changed, size),
                buckets=np.zeros(1 << size.bit_length(), np.int32),
                links=resized(table.links, size),
            )
            index(table, np.flatnonzero(table.entities["visit"]), np.iinfo(np.int64).max)
        if table.numbers.shape != (size, width):
            table = table._replace(numbers=resized(table.numbers, size, width))
        self._table = table

    def dump(self, whole: bool) -> Sections:
        """Views of the table, which may be large: encode them before it next changes."""
        table = self._table
        rows = np.arange(1, self.size + 1) if whole else np.flatnonzero(table.changed)
        chosen = slice(1, self.size + 1) if whole else rows
        return to_sections(
            {
                "summary": table.summary,
                "rows": rows.astype(np.uint32),
                "entities": table.entities[chosen],
                "numbers": table.numbers[chosen],
            },
            copy=False,
        )

    def clear_marks(self) -> None:
        self._table.changed.fill(False)

    def load(self, sections: Sections) -> None:
        """Overwrite with what `dump` gave."""
        arrays, visits = from_sections(sections, _TYPES), int(self._table.summary["visits"][0])
        self._table.summary[:] = arrays.get("summary", self._table.summary)
        self._make_room(self.size)
        if "rows" in arrays:
            self._put(arrays["rows"], arrays["entities"], arrays.get("numbers"), visits)

    def _put(self, rows: Records, entities: Records, numbers: Records | None, visits: int) -> None:
        table, rows = self._table, rows.astype(np.int64)
        unindex(table, rows)
        table.entities[rows] = entities
        if numbers is not None:
            table.numbers[rows] = numbers
        index(table, rows[np.argsort(entities["visit"])], visits)

    def take_over(self, others: Sequence["Entities"], but: int | None = None) -> None:
        """Become the latest record of each value in `others`, as far as the limit allows.

        The value with the key `but` is left out.
        """
        tables = [other._table for other in others]
        summary = tables[0].summary.copy()
        entities = np.concatenate([t.entities[1 : t.summary["rows"][0]] for t in tables])
        numbers = np.concatenate([_numbers_as(table, summary) for table in tables])
        newest_first = np.lexsort([entities["visit"], entities["time"] * (len(tables) > 1)])[::-1]
        newest_first = newest_first[entities["key"][newest_first] != but]
        _, firsts = np.unique(entities["key"][newest_first], return_index=True)
        kept = newest_first[np.sort(firsts)[: self._table.limit]][::-1]

        entities, rows = entities[kept], np.arange(1, len(kept) + 1)
        entities["visit"], summary["visits"], summary["rows"] = rows, len(kept), len(kept) + 1
        self._table = _empty_table(self._table.limit)._replace(summary=summary)
        self._make_room(self.size)
        self._put(rows, entities, numbers[kept], 0)


def _empty_table(limit: int) -> EntityTable:
    return EntityTable(
        summary=resized(np.zeros(0, SUMMARY), 1),
        entities=np.zeros(1, ENTITY),
        numbers=np.zeros((1, 0), FOLLOWED),
        changed=np.zeros(1, np.bool_),
        buckets=np.zeros(1, np.int32),
        links=np.zeros(1, LINKS),
        limit=limit,
    )


def _numbers_as(table: EntityTable, summary: Records) -> Records:
    """A table's numbers, in the order of the fields that `summary` follows."""
    own = table.summary["followed_keys"][0, : table.summary["followed"][0]].tolist()
    wanted = summary["followed_keys"][0, : summary["followed"][0]].tolist()
    numbers = np.zeros((table.summary["rows"][0] - 1, len(wanted)), FOLLOWED)
    for field, key in enumerate(wanted):
        if key in own:
            numbers[:, field] = table.numbers[1 : len(numbers) + 1, own.index(key)]
    return numbers
