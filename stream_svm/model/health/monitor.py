"""The one object through which a model watches its input and gives advice."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, astuple
from numpy.typing import NDArray

from stream_svm.features.packing import cut_out
from stream_svm.features.tokens import hash_name
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.batches import UNLABELLED
from stream_svm.model.health import advice
from stream_svm.model.health.advice import Advice
from stream_svm.model.health.columns import (
    FIELD_OPTIONS,
    columns_of,
    mode_of,
    modes_of,
    other_fields,
)
from stream_svm.model.health.fields import VECTOR, FieldReport, FieldTable
from stream_svm.model.health.histograms import WINDOW
from stream_svm.model.health.schedule import Schedule
from stream_svm.model.health.survey import Survey
from stream_svm.model.monitor.losses import Totals
from stream_svm.model.storage.sections import Sections, from_sections, record, to_sections
from stream_svm.options import ModelOptions

_FEWEST_STEPS_BETWEEN_WARNINGS, _MOST_STEPS_BETWEEN_WARNINGS = 100, 32_000
_ENOUGH_TO_FIND_A_FIELD = 500
_MOST_BROKEN = 10
_LIST_ITEMS_PER_VALUE = 6
"""So many items of a list cost as much to count as one named value."""
_MOST_WAITING_BYTES = 1 << 20

_SUMMARY = record(**asdict(Schedule(gap=0)))
_LABELS = record(counts=np.zeros(MAX_CLASSES, np.int64), last=0, run=0, changes=0)
"""This input's count of each class, the last label and its run, and how often the class changed."""
_TYPES = {"summary": _SUMMARY, "labels": _LABELS, "found": np.dtype(np.uint64)}


class Health(NamedTuple):
    fields: list[FieldReport]
    advice: list[Advice]


class HealthMonitor:
    """Follows one shard's traffic, labelled or not. A rollback does not rewind it.

    Sampled examples wait until their window is full or something is asked, and are then counted
    together. When that happens changes no result.
    """

    def __init__(self, options: ModelOptions) -> None:
        self.refused_labels = 0
        """The model adds each label that names no class."""
        self.input_will_end = False
        """If set, advice on a rare class waits for the end, since the model may yet find it."""
        self.assuming = False
        """Whether the model has been learning with `--on-timeout`."""
        self.too_late: tuple[float, int] | None = None
        """From the join: the share of labels that miss their wait, and a usual delay of those."""
        self.evicted_idle_ms: int | None = None
        """For how long an entity's value had been idle, when it was lately pushed out."""
        self._schedule, self._table = Schedule(), FieldTable()
        self._labels = np.zeros(1, _LABELS)
        self._samples: list[bytes] = []
        self._numbers: list[int] = []
        self._waiting_bytes = 0
        self._explanations: list[tuple[int, Mapping[str, float]]] = []
        self._told: set[tuple[str, str | None]] = set()
        self._steps_since_warnings = self._broken_at_warnings = 0
        self._read_as(options)

    def _read_as(self, options: ModelOptions) -> None:
        self._options, self._modes = options, modes_of(options)
        self._unfound = set(self._modes)
        """The fields that options name, and that this input's sample has not had."""
        self._survey = Survey(self._modes)

    def configure(self, options: ModelOptions) -> None:
        """Adopt other options, and forget the fields that they read in another way."""
        self._options, modes = options, modes_of(options)
        if modes != self._modes:
            self._count()
            for field in list(self._table.rows):
                if mode_of(field, modes) != mode_of(field, self._modes):
                    self._table.remove(field)
            self._read_as(options)
            self._schedule.restart()

    def start_input(self) -> None:
        """Another input follows. Its fields are judged against the usual ones of the last."""
        self._count()
        self.forget_labels()
        self._read_as(self._options)
        self._schedule.restart()

    def forget_labels(self) -> None:
        """Labels are counted by class number, so call this if the classes are renumbered."""
        self._labels[0], self._survey = 0, Survey(self._modes)

    def take_as_found(self, fields: tuple[str, ...]) -> None:
        """Say that these fields, which options name, are known to be in the input."""
        self._unfound -= set(fields)

    @property
    def examples(self) -> int:
        """How many have come from this input, under these options."""
        return self._schedule.examples - self._schedule.start

    def to_explain(self, count: int) -> list[int]:
        """Which of the next `count` new examples `watch` needs explained, counted from 0."""
        return self._schedule.to_explain(count)

    def watch(
        self, data: bytes, starts: NDArray[np.int64], explanations: Sequence[Mapping[str, float]]
    ) -> None:
        """Take the new examples of a batch, which start at `starts` in `data`.

        `explanations` holds the contributions by feature name of those that `to_explain` named,
        as they were when each was scored.
        """
        schedule, first = self._schedule, self._schedule.examples + 1
        if explanations:
            numbers = [first + place for place in self.to_explain(len(starts))]
            self._explanations += zip(numbers, explanations, strict=True)
        schedule.examples += len(starts)
        self._steps_since_warnings += len(starts)
        while schedule.next_sample <= schedule.examples:
            numbers = schedule.take_samples(schedule.examples)
            samples = cut_out(data, starts[np.subtract(numbers, first)])
            self._numbers += numbers
            self._samples += samples
            self._waiting_bytes += sum(map(len, samples))
            if schedule.sampled % WINDOW == 0:
                self._count(explained_up_to=numbers[-1])
                schedule.broken = self._table.end_window()
                schedule.start_window(numbers[-1])
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._count()

    def watch_labels(
        self, data: bytes, starts: NDArray[np.int64], labels: NDArray[np.int64]
    ) -> None:
        """Take a batch's class numbers or UNLABELLED, late or not, each with its example."""
        labelled = labels != UNLABELLED
        if not len(labels := labels[labelled]):
            return
        if self._survey.is_open:
            self._survey.add(data, starts[labelled], labels)
        self._steps_since_warnings += len(labels)
        seen, changes = self._labels[0], (labels[1:] != labels[:-1]).nonzero()[0]
        if seen["run"] and labels[0] != seen["last"]:
            seen["changes"], seen["run"] = seen["changes"] + 1, 0
        seen["counts"] += np.bincount(labels, minlength=MAX_CLASSES)
        seen["changes"] += len(changes)
        seen["run"] = len(labels) - 1 - changes[-1] if len(changes) else seen["run"] + len(labels)
        seen["last"] = labels[-1]

    def _count(self, explained_up_to: int | None = None) -> None:
        """Count the samples and the explanations that are waiting."""
        schedule = self._schedule
        if self._samples:
            columns = list(columns_of(self._samples))
            self._table.count(columns, self._modes, self._numbers)
            self._samples, self._numbers, self._waiting_bytes = [], [], 0
            for _, _, values, types in columns:
                schedule.values += len(values)
                if list in types:
                    lists = (value for value in values if type(value) is list)
                    schedule.values += sum(len(each) // _LIST_ITEMS_PER_VALUE for each in lists)
            if self._unfound:
                self._unfound -= {path for column in columns for path in _paths(column.field)}
        while self._explanations and self._explanations[0][0] <= (explained_up_to or np.inf):
            number, contributions = self._explanations.pop(0)
            schedule.explained += 1
            self._table.note_explanation(contributions, number, schedule.explained)

    def report(self, most: int | None = None) -> list[FieldReport]:
        """The broken fields first, and then by contribution."""
        self._count()
        return self._table.report(self._schedule.sampled % WINDOW, most)

    def advice(self, totals: Totals, classes: Sequence[str], final: bool = False) -> list[Advice]:
        """All that holds now. With `final` no more input will come, so less evidence will do."""
        options = self._options
        binary = not options.multiclass and len(classes) == 2
        labels, refused = self._labels[0], self.refused_labels
        said = list(advice.on_labels(labels, classes, binary, self.assuming, refused, final))
        due = final or not self.input_will_end
        if binary and due and not (said or options.flagging or options.class_weight):
            said += advice.on_a_rare_class(totals, classes, self.examples, final)
        if self.too_late:
            said += advice.on_late_labels(*self.too_late)
        if self.evicted_idle_ms is not None:
            said += advice.on_the_entity_limit(options.max_entities, self.evicted_idle_ms)
        if self._schedule.broken:
            broken = (field for field in self.report(_MOST_BROKEN) if field.broken)
            said += map(advice.on_a_broken_field, broken)
        if self.examples >= (1 if final else _ENOUGH_TO_FIND_A_FIELD):
            said += self._on_unknown_fields()
        self._survey.read(final)
        suspicions = self._survey.suspicions.items()
        return said + [advice.on_a_suspicion(field, each, classes) for field, each in suspicions]

    def _on_unknown_fields(self) -> Iterator[Advice]:
        options = self._options
        named = [(option, field) for option in FIELD_OPTIONS for field in getattr(options, option)]
        named += other_fields(options)
        derived = tuple(f"{entity}." for entity in options.entity)
        for option, field in named:
            if field not in self._unfound or field == options.time_field:
                continue
            self._count()
            # The sample does not look inside a list, so "vector.3" is found if "vector" is.
            lists = (field[: index.start()] for index in re.finditer(r"(^|\.)\d", field))
            in_list = not self._table.rows.keys().isdisjoint(lists)
            if field in self._unfound and not (in_list or field.startswith(derived)):
                yield advice.on_an_unknown_field(option, field, sorted(self._table.rows))

    @property
    def warnings_are_due(self) -> bool:
        """Whether enough has happened to call `take_warnings` again."""
        gap = max(self.examples // 4, _FEWEST_STEPS_BETWEEN_WARNINGS)
        waited = self._steps_since_warnings >= min(gap, _MOST_STEPS_BETWEEN_WARNINGS)
        return waited or self._schedule.broken != self._broken_at_warnings

    def take_warnings(self, totals: Totals, classes: Sequence[str], final: bool) -> list[str]:
        """The advice that has not been given yet. A field that breaks again is named again."""
        self._steps_since_warnings, self._broken_at_warnings = 0, self._schedule.broken
        standing = {(each.topic, each.field): each for each in self.advice(totals, classes, final)}
        news = [each.text for key, each in standing.items() if key not in self._told]
        self._told = {key for key in self._told if key[0] != "broken_field"} | standing.keys()
        if not self._survey.is_open and not self._survey.fields.issuperset(self._table.rows):
            common = {each.field for each in self.report() if each.presence > 0.5}
            if unsurveyed := common - self._survey.fields - {VECTOR}:
                self._survey.repeat_for(unsurveyed)
        return news

    def dump(self, whole: bool) -> Sections:
        """Everything, or what has changed since `mark_clean`."""
        if not self._schedule.examples and not self._labels["run"][0]:
            return {}
        self._count()
        self._schedule.fields = len(self._table.rows)
        found = [hash_name(field) for field in self._modes if field not in self._unfound]
        arrays = {
            "summary": np.array([astuple(self._schedule)], _SUMMARY),
            "labels": self._labels,
            "found": np.array(found, np.uint64),
        }
        return to_sections(arrays | self._table.stored.dump(whole))

    def mark_clean(self) -> None:
        self._table.stored.mark_clean()

    def load(self, sections: Sections, options: ModelOptions) -> None:
        """Overwrite with what `dump` gave under these options."""
        self._count()
        arrays = from_sections(sections, _TYPES | self._table.stored.types())
        if options != self._options:
            self._read_as(options)
        if "summary" in arrays:
            schedule = self._schedule = Schedule(*arrays["summary"][0].item())
            schedule.resume()
            self._labels[:] = arrays["labels"]
            found = arrays["found"].tolist() if "found" in arrays else []
            self._unfound = {field for field in self._modes if hash_name(field) not in found}
        self._table.load(arrays)


def _paths(field: str) -> Iterator[str]:
    """A field's dotted path, and those of the objects that it is in."""
    while field:
        yield field
        field = field.rpartition(".")[0]
