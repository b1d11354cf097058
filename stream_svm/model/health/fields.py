"""The table of fields. It holds each one's name and histograms, and never a value."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_svm.features.tokens import hash_name
from stream_svm.features.walk import IGNORE, TEXT
from stream_svm.model.encoding.vocabulary import TIMES
from stream_svm.model.health import histograms
from stream_svm.model.health.columns import FieldValues, mode_of, present
from stream_svm.model.health.histograms import ABSENT, BINS, COUNT, HEALTHY, RESCALED, WINDOW, ZERO
from stream_svm.model.storage.sections import Arrays, record
from stream_svm.model.storage.table import Stored, Table

MOST_FIELDS = 512
VECTOR = "(vector)"
"""What reports call the one field of an example that is a list."""

_LONGEST_NAME = 128
_FAULTS = (None, "missing", "rescaled", "retyped", "zeroed")
_USUAL_WINDOWS = 50
_MOST_BROKEN_WINDOWS = 1250
"""After this many, a field that is still broken is followed afresh."""
_RARE = 0.05
_EXPLANATIONS_REMEMBERED = 32
_RENAMED_WITHIN = 4 * WINDOW
_END_OF_FIELD = re.compile(r"[.=:]")

_FIELD = record(
    key=np.uint64(0),  # the hash of the name, or 0 in a free row
    name=np.zeros(_LONGEST_NAME, np.uint8),
    length=np.uint8(0),
    fault=np.uint8(HEALTHY),
    broken_windows=np.int32(0),
    first_seen=0,  # the number of an example
    shift=0.0,
    decades=0.0,  # from the usual size to the recent one
    contribution=0.0,
    recent=np.zeros(BINS, np.float32),  # the last full window
    usual=np.zeros(BINS, np.float32),  # the healthy windows before it
    recent_sizes=np.zeros(3),
    usual_sizes=np.zeros(3),
)
_TALLY = record(last_seen=0, counts=np.zeros(BINS, np.float32), sizes=np.zeros(3))
"""A field in the window that is filling."""


class FieldReport(Struct, frozen=True):
    field: str
    presence: float
    """The share of recent examples that have it."""
    usual_presence: float
    shift: float
    """From 0, as usual, to 1, with nothing in common."""
    contribution: float
    """The mean size of its part of a score."""
    broken: str | None
    """How it broke: "missing", "rescaled", "retyped" or "zeroed"."""
    scale: float | None
    """If rescaled, by what factor."""
    renamed_to: str | None
    """If missing, a field that came when it went."""


class FieldTable:
    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self._fields, self._tallies = Table.of(_FIELD, MOST_FIELDS), Table.of(_TALLY, MOST_FIELDS)
        self.stored = Stored(fields=self._fields, tallies=self._tallies)

    def count(
        self, columns: Iterable[FieldValues], modes: dict[str, int], numbers: list[int]
    ) -> None:
        """Count a sample in the window that is filling. `numbers` are its examples' numbers."""
        full, parts = len(self.rows) == MOST_FIELDS, []
        for column in columns:
            if column.field in self.rows or not full:
                mode = mode_of(column.field, modes)
                parts += present(column, mode) if mode != IGNORE else []
        new = [(numbers[p.places[0]], p.field) for p in parts if p.field not in self.rows]
        for first_seen, field in sorted(new):
            self._add(field, first_seen)
        if not (parts := [part for part in parts if part.field in self.rows]):
            return
        rows = [self.rows[part.field] for part in parts]
        np.maximum.at(self._tallies.rows["last_seen"], rows, [numbers[p.places[-1]] for p in parts])
        self._tallies.mark_dirty(rows)
        self._count_strings([part for part in parts if str in part.types], modes)
        self._count_numbers([part for part in parts if str not in part.types])

    def _add(self, field: str, first_seen: int) -> None:
        name = field.encode()
        if len(self.rows) < MOST_FIELDS and field not in self.rows and len(name) <= _LONGEST_NAME:
            row = self.rows[field] = int(self._fields.rows["key"].argmin())
            entry = self._fields.edit(row)
            entry["key"], entry["first_seen"] = hash_name(field), first_seen
            entry["name"][: len(name)], entry["length"] = list(name), len(name)

    def remove(self, field: str) -> None:
        row = self.rows.pop(field)
        self._fields.put(row, 0)
        self._tallies.put(row, 0)

    def _count_strings(self, columns: list[FieldValues], modes: dict[str, int]) -> None:
        for field, _, values, _ in columns:
            counts = histograms.count_strings(field, values, mode_of(field, modes) == TEXT)
            self._tallies.rows["counts"][self.rows[field]] += counts

    def _count_numbers(self, columns: list[FieldValues]) -> None:
        # An example may spell a field twice, as "a.b" and as {"a": {"b": ...}}.
        by_row: dict[int, Sequence[float]] = {}
        for field, _, values, _ in columns:
            row = self.rows[field]
            by_row[row] = [*by_row[row], *values] if row in by_row else values
        if not by_row:
            return
        rows, fields, tallies = np.array(list(by_row)), self._fields.rows, self._tallies.rows
        counts, sizes = histograms.count_numbers(
            numbers=chain.from_iterable(by_row.values()),
            lengths=list(map(len, by_row.values())),
            usual=fields["usual_sizes"][rows],
            newer=fields["recent_sizes"][rows] + tallies["sizes"][rows],
        )
        tallies["counts"][rows] += counts
        tallies["sizes"][rows] += sizes

    def end_window(self) -> int:
        """Judge every field, and start another window. Return how many fields are broken."""
        if not self.rows:
            return 0
        end = max(self.rows.values()) + 1
        fields, tallies = self._fields.rows[:end], self._tallies.rows[:end]
        used, counts, sizes = fields["key"] != 0, tallies["counts"], tallies["sizes"]
        counts[:, ABSENT] = used * np.maximum(WINDOW - counts[:, ZERO:].sum(1), 0)
        usual = histograms.profiles(fields["usual"], fields["usual_sizes"])
        now = histograms.profiles(counts, sizes)
        faults = np.array(list(map(histograms.fault_of, usual, now, fields["fault"].tolist())))
        for row in (faults == RESCALED).nonzero()[0]:
            if now[row].sizes >= histograms.FEWEST_SIZES:
                fields["decades"][row] = now[row].mean - usual[row].mean
        _advance(fields, tallies, faults)
        self._fields.mark_dirty(used.nonzero()[0])
        self._tallies.mark_dirty(used.nonzero()[0])

        crowded, windows = len(self.rows) == MOST_FIELDS, fields["broken_windows"].tolist()
        for field, row in list(self.rows.items()):
            gives_way = crowded and not now[row].present and _is_rare(usual[row])
            if gives_way or windows[row] > _MOST_BROKEN_WINDOWS:
                self.remove(field)
        return int(np.count_nonzero(fields["fault"]))

    def note_explanation(self, parts: Mapping[str, float], number: int, explained: int) -> None:
        """Take in the contributions of example `number`, which is the `explained`-th so taken.

        A feature belongs to the longest field that its name starts with. A cross's fields share.
        """
        first_seen, sums = self._fields.rows["first_seen"].tolist(), [0.0] * (MOST_FIELDS + 1)
        rows = {field: row for field, row in self.rows.items() if first_seen[row] <= number}
        for product, part in parts.items():
            for name in (factors := product.split(TIMES)):
                if (row := rows.get(name)) is None:
                    row = rows.get("", MOST_FIELDS) if name[:1].isdigit() else MOST_FIELDS
                    for end in _END_OF_FIELD.finditer(name):
                        row = rows.get(name[: end.start()], row)
                sums[row] += part / len(factors)
        used, means = list(rows.values()), self._fields.rows["contribution"]
        memory = min(explained, _EXPLANATIONS_REMEMBERED)
        means[used] += (np.abs([sums[row] for row in used]) - means[used]) / memory
        self._fields.mark_dirty(used)

    def report(self, in_window: int, most: int | None) -> list[FieldReport]:
        """The broken fields first, and then by contribution. The window holds `in_window`."""
        ordered = sorted(self.rows, key=self.rows.__getitem__)
        names, rows = [name or VECTOR for name in ordered], sorted(self.rows.values())
        fields, tallies = self._fields.rows.take(rows), self._tallies.rows.take(rows)
        recent, usual = fields["recent"].astype(float), fields["usual"].astype(float)
        seen = (recent + tallies["counts"])[:, ZERO:].sum(1)
        presence = np.minimum(seen / np.maximum(recent.sum(1) + in_window, 1), 1)
        known = usual.sum(1)
        usually = np.where(known, usual[:, ZERO:].sum(1) / np.maximum(known, 1), presence)

        def successor(i: int) -> str | None:
            gaps = np.abs(fields["first_seen"] - tallies["last_seen"][i])
            misfit = np.abs(presence - usually[i]) + (gaps > _RENAMED_WITHIN)
            misfit[fields["first_seen"] <= fields["first_seen"][i] + WINDOW] = 1
            best = int((misfit + gaps * 1e-6).argmin())
            return names[best] if misfit[best] < 0.6 * usually[i] else None

        def report(i: int) -> FieldReport:
            fault = _FAULTS[faults[i]]
            scale = 10 ** min(max(decades[i], -300.0), 300.0) if fault == "rescaled" else None
            renamed_to = successor(i) if fault == "missing" else None
            now, before, shift, contribution = figures[i]
            return FieldReport(names[i], now, before, shift, contribution, fault, scale, renamed_to)

        columns = (presence, usually, fields["shift"], fields["contribution"])
        figures = np.array(columns).T.round(5).tolist()
        faults, decades = fields["fault"].tolist(), fields["decades"].tolist()
        order = np.lexsort([-fields["contribution"], fields["fault"] == HEALTHY])
        return list(map(report, order[:most].tolist()))

    def load(self, arrays: Arrays) -> None:
        self.stored.load(arrays)
        if "fields" in arrays:
            rows = self._fields.rows["key"].nonzero()[0]
            names, lengths = self._fields.rows["name"], self._fields.rows["length"].tolist()
            self.rows = {names[r, : lengths[r]].tobytes().decode(): r for r in rows.tolist()}


def _is_rare(usual: histograms.Profile) -> bool:
    return usual.present <= _RARE * (usual.present + usual.absent)


def _advance(fields: NDArray[Any], tallies: NDArray[Any], faults: NDArray[Any]) -> None:
    """Make the full window the recent one.

    The one before becomes usual only if both are healthy, since a break may have started in it.
    """
    usual, counts, sizes = fields["usual"], tallies["counts"], tallies["sizes"]
    examples = usual.sum(1, float, keepdims=True)
    distance = np.abs(usual / np.maximum(examples, 1) - counts / WINDOW).sum(1) / 2
    fields["shift"] = np.where(faults == RESCALED, 1, np.minimum(distance, examples[:, 0] > 0))

    healthy = ((faults == HEALTHY) & (fields["fault"] == HEALTHY))[:, None]
    kept = 1 - (healthy & (examples >= _USUAL_WINDOWS * WINDOW)) / _USUAL_WINDOWS
    fields["usual"] = kept * usual + healthy * fields["recent"]
    fields["usual_sizes"] = kept * fields["usual_sizes"] + healthy * fields["recent_sizes"]
    fields["fault"] = faults
    fields["broken_windows"] = (fields["broken_windows"] + 1) * (faults != HEALTHY)
    fields["recent"] = counts
    fields["recent_sizes"] = sizes * (sizes[:, COUNT, None] >= histograms.FEWEST_SIZES)
    counts[:] = 0
    sizes -= fields["recent_sizes"]
