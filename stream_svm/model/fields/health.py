"""A model's record of its fields: running traffic through it, storing it, and reading it."""

import re
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.features.tokens import MAX_NAME_BYTES, hash_name
from stream_svm.features.walk import BY_TYPE, CATEGORICAL, IGNORE, NUMERIC, TEXT
from stream_svm.limits import MAX_NESTING
from stream_svm.model.fields import table as layout
from stream_svm.model.fields.sample import Reading, watch
from stream_svm.model.fields.table import WINDOW, ZERO, new_table
from stream_svm.model.storage.layout import opaque
from stream_svm.model.storage.names import TIMES
from stream_svm.model.storage.sections import Sections, from_sections, record, to_sections
from stream_svm.options import ModelOptions

VECTOR = "(vector)"
"""The one field of an example that is a list."""
FIELD_OPTIONS = {
    "numeric": NUMERIC,
    "categorical": CATEGORICAL,
    "text": TEXT,
    "ignore": IGNORE,
    "entity": CATEGORICAL,
    "per": CATEGORICAL,
    "datetime": TEXT,
}
"""How each has its field read here. Times always move on, so only their length is counted."""
_FAULTS = (None, "missing", "rescaled", "retyped", "zeroed")
_EXPLAINED_MEMORY = 32
_RENAMED_WITHIN = 4 * WINDOW
_END_OF_FIELD = re.compile(r"[.=:]")
_FRAME = record(key=np.uint64(0), length=0, mode=0, size=0)
_ROWS = np.dtype(np.uint16)
_TYPES = {
    "summary": layout.SUMMARY,
    "labels": layout.LABELS,
    "found": np.dtype(np.uint64),
    "changed": _ROWS,
    "fields": layout.FIELD,
    "counted": _ROWS,
    "tallies": layout.TALLY,
}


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


class FieldHealth:
    """Traffic changes it, labelled or not. It is its shard's own, and no rollback rewinds it."""

    def __init__(self, options: ModelOptions) -> None:
        self._table = new_table()
        self._read_as(options)

    def _read_as(self, options: ModelOptions) -> None:
        self._modes = _modes(options)
        self._reading = Reading(
            keys=np.array(list(map(hash_name, self._modes)), np.uint64),
            modes=np.array(list(self._modes.values()), np.int64),
            found=np.zeros(len(self._modes), np.bool_),
            path=np.zeros(2 * MAX_NAME_BYTES, np.uint8),
            frames=np.zeros(MAX_NESTING, _FRAME),
        )

    def configure(self, options: ModelOptions) -> None:
        """Forget the fields that these options read in another way."""
        table, before, after = self._table, self._modes, _modes(options)
        if before == after:
            return
        for name, row in self._rows().items():
            if _mode(name, before) != _mode(name, after):
                table.fields[row] = table.tallies[row] = 0
                table.changed[row] = table.counted[row] = True
                table.summary["fields"] -= 1
        table.indexed[0] = False
        self._read_as(options)
        self._sample_all()

    def start_input(self) -> None:
        """Another input follows. Its fields are judged against the usual ones of the last."""
        self._table.labels[0] = 0
        self._reading.found.fill(False)
        self._sample_all()

    def take_as_found(self, fields: tuple[str, ...]) -> None:
        """These options' fields have been checked elsewhere."""
        self._reading.found[[field in fields for field in self._modes]] = True

    def _sample_all(self) -> None:
        summary = self._table.summary
        summary["start"] = summary["next_sample"] = summary["examples"]

    @property
    def examples(self) -> int:
        """How many have come from this input, under these options."""
        summary = self._table.summary[0]
        return int(summary["examples"] - summary["start"])

    @property
    def labels(self) -> Records:
        """This input's count of each class, its changes of class, and the run of the last."""
        return self._table.labels

    def watch(self, data: Records, starts: Ints, labels: Ints, sources: Ints) -> Iterator[int]:
        """Count a batch of traffic, pausing at each example that `note_explanation` is to have."""
        arguments, i = (self._table, self._reading, data, starts, labels, sources), -1
        while (i := watch(*arguments, i + 1)) < len(starts):
            yield i

    def note_explanation(self, contributions: dict[str, float]) -> None:
        """A feature belongs to the longest field that its name starts with. Factors share."""
        table, rows = self._table, self._rows()
        parts = [0.0] * (layout.MOST_FIELDS + 1)
        for product, part in contributions.items():
            for name in (factors := product.split(TIMES)):
                if (row := rows.get(name)) is None:
                    row = rows.get("", -1) if name[:1].isdigit() else -1
                    for end in _END_OF_FIELD.finditer(name):
                        row = rows.get(name[: end.start()], row)
                parts[row] += part / len(factors)
        table.summary["explained"] += 1
        used, means = list(rows.values()), table.fields["contribution"]
        memory = min(int(table.summary["explained"][0]), _EXPLAINED_MEMORY)
        means[used] += (np.abs([parts[row] for row in used]) - means[used]) / memory
        table.changed[used] = True

    def _rows(self) -> dict[str, int]:
        fields = self._table.fields
        rows = fields["key"].nonzero()[0]
        names = fields["name"][rows].view(f"S{layout.LONGEST_NAME}").ravel().tolist()
        return dict(zip(map(bytes.decode, names), rows.tolist(), strict=True))

    @property
    def names(self) -> list[str]:
        return list(self._rows())

    @property
    def broken(self) -> int:
        return int(self._table.summary["broken"][0])

    def report(self, most: int | None = None) -> list[FieldReport]:
        """The broken fields first, and then by contribution."""
        named = self._rows()
        names, rows = [name or VECTOR for name in named], list(named.values())
        fields, tallies = self._table.fields.take(rows), self._table.tallies.take(rows)
        recent, usual = fields["recent"].astype(float), fields["usual"].astype(float)
        present = (recent + tallies["counts"])[:, ZERO:].sum(1)
        sampled = recent.sum(1) + self._table.summary["sampled"][0] % WINDOW
        presence = np.minimum(present / np.maximum(sampled, 1), 1)
        known = usual.sum(1)
        usually = np.where(known, usual[:, ZERO:].sum(1) / np.maximum(known, 1), presence)

        def successor(i: int) -> str | None:
            gaps = np.abs(fields["first_seen"] - tallies["last_seen"][i])
            misfit = np.abs(presence - usually[i]) + (gaps > _RENAMED_WITHIN)
            misfit[fields["first_seen"] <= fields["first_seen"][i] + WINDOW] = 1
            best = int((misfit + gaps * 1e-6).argmin())
            return names[best] if misfit[best] < 0.6 * usually[i] else None

        columns = (presence, usually, fields["shift"], fields["contribution"])
        figures = np.array(columns).T.round(5).tolist()
        faults, decades = fields["fault"].tolist(), fields["decades"].tolist()
        order = np.lexsort([-fields["contribution"], fields["fault"] == layout.HEALTHY])
        return [
            FieldReport(
                field=names[i],
                presence=figures[i][0],
                usual_presence=figures[i][1],
                shift=figures[i][2],
                contribution=figures[i][3],
                broken=_FAULTS[faults[i]],
                scale=10 ** min(max(decades[i], -300.0), 300.0)
                if faults[i] == layout.RESCALED
                else None,
                renamed_to=successor(i) if faults[i] == layout.MISSING else None,
            )
            for i in order[:most].tolist()
        ]

    def unfound(self, options: ModelOptions) -> list[tuple[str, str]]:
        """Each option, with its field, that has named nothing in this input's sample."""
        found = dict(zip(self._modes, self._reading.found.tolist(), strict=True))
        named = [(option, field) for option in FIELD_OPTIONS for field in getattr(options, option)]
        named += [("cross", field) for field in _crossed(options)]
        derived = tuple(f"{entity}." for entity in options.entity)
        unfound = [
            (option, field)
            for option, field in named
            if not (found[field] or field == options.time_field or field.startswith(derived))
        ]
        # The sample does not look inside a list.
        lists = [re.escape(f"{name}.") if name else "" for name in self._rows()] if unfound else []
        return [each for each in unfound if not any(re.match(rf"{at}\d", each[1]) for at in lists)]

    def dump(self, whole: bool) -> Sections:
        table = self._table
        if not table.summary["examples"][0] and not table.labels["run"][0]:
            return {}
        used = table.fields["key"]
        changed = (used if whole else table.changed).nonzero()[0].astype(_ROWS)
        counted = (used if whole else table.counted).nonzero()[0].astype(_ROWS)
        return to_sections(
            {
                "summary": table.summary,
                "labels": table.labels,
                "found": self._reading.keys[self._reading.found],
                "changed": changed,
                "fields": table.fields.take(changed),
                "counted": counted,
                "tallies": table.tallies.take(counted),
            }
        )

    def clear_marks(self) -> None:
        self._table.changed.fill(False)
        self._table.counted.fill(False)

    def load(self, sections: Sections, options: ModelOptions) -> None:
        """Overwrite with what `dump` gave under these options."""
        table, arrays = self._table, from_sections(sections, _TYPES)
        if self._modes != _modes(options):
            self._read_as(options)
        if "summary" in arrays:
            opaque(table.summary)[:] = opaque(arrays["summary"])
            opaque(table.labels)[:] = opaque(arrays["labels"])
            found = set(arrays["found"].tolist() if "found" in arrays else ())
            self._reading.found[:] = [key in found for key in self._reading.keys.tolist()]
        for name, rows in ("fields", "changed"), ("tallies", "counted"):
            if name in arrays:
                opaque(getattr(table, name))[arrays[rows]] = opaque(arrays[name])
        table.indexed[0] = False


def _modes(options: ModelOptions) -> dict[str, int]:
    """What the calendar adds to an example is no field of the input."""
    times = filter(None, (options.time_field, *options.datetime))
    modes = {f: mode for option, mode in FIELD_OPTIONS.items() for f in getattr(options, option)}
    modes |= {f"{time}.{part}": IGNORE for time in times for part in ("hour", "weekday", "age")}
    modes |= {field: _mode(field, modes) for field in _crossed(options)}
    return dict(sorted(modes.items()))


def _crossed(options: ModelOptions) -> list[str]:
    return [field for cross in options.cross for field in cross.split(",")]


def _mode(field: str, modes: dict[str, int]) -> int:
    while field and field not in modes:
        field = field.rpartition(".")[0]
    return modes.get(field, BY_TYPE)
