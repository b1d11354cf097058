"""All the advice on a model whose loss would mislead. See docs/fields.md.

What it says of labels, options and broken fields follows from the stored state. What it says of
strings and codes follows from a sample that this process took, so the kernel pays nothing for it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.features.tokens import CATEGORY
from stream_svm.features.walk import Rules
from stream_svm.model.batches import UNLABELLED
from stream_svm.model.classes import Classes
from stream_svm.model.fields import codes
from stream_svm.model.fields.health import FieldHealth, FieldReport
from stream_svm.model.storage.store import Store
from stream_svm.options import ModelOptions

TOPICS = ("one_class", "sorted_labels", "rare_class", "broken_field", "no_such_field", "field_type")

_FEWEST_STEPS_BETWEEN_LOOKS, _MOST_STEPS_BETWEEN_LOOKS = 100, 32_000
_FEWEST_LABELS = 10
_LONG_RUN, _LONG_RUN_OF_NEGATIVES = 200, 10_000
_USUAL_RUNS = 100
_RARE, _VERY_RARE, _FEW_FOUND = 0.05, 0.015, 0.1
_ENOUGH_RARE, _PLENTY_RARE = 25, 2000
_ENOUGH_TO_FIND_A_FIELD = 500
_MOST_BROKEN = 10
_SAMPLE = 256
_MOST_FIELDS = 1000
_ENOUGH = 30
_ENOUGH_FOR_AN_ID = 500
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")


class Advice(Struct, frozen=True):
    topic: str
    field: str | None
    text: str


class Health(NamedTuple):
    fields: list[FieldReport]
    advice: list[Advice]


class Subject(NamedTuple):
    """The parts of a model that advice is about."""

    store: Store
    options: ModelOptions
    classes: Classes
    fields: FieldHealth


def _on_labels(subject: Subject, refused: int, final: bool) -> Iterator[Advice]:
    labels, names = subject.fields.labels[0], subject.classes.names
    counts, run, changes = labels["counts"], int(labels["run"]), int(labels["changes"])
    total, binary = int(counts.sum()), not subject.classes.multiclass
    if total < _FEWEST_LABELS:
        return
    # Positives may be rare, so it takes far longer to miss them.
    long_run = _LONG_RUN_OF_NEGATIVES if binary and labels["last"] == 0 else _LONG_RUN
    last = names[labels["last"]]
    if not changes and (final or refused >= _FEWEST_LABELS or run >= long_run):
        others = f" ({refused:,} more were refused)" if refused else ""
        text = (
            f"all {total:,} labels{others} are of one class, {last!r}, so the loss means nothing: "
            "name both classes with --classes, or, if only positives are ever reported, label "
            "the rest with --label-wait and --on-timeout"
        )
        yield Advice("one_class", None, text)
    elif total - np.square(counts, dtype=float).sum() / total > 10 * changes + 10:
        text = (
            f"the labels look sorted: {total:,} of them make only {changes + 1:,} runs. The loss "
            "then looks low while the model says only the latest class: shuffle the examples, "
            "as replay --shuffle SEED does"
        )
        yield Advice("sorted_labels", None, text)
    elif changes and run >= max(long_run, _USUAL_RUNS * (total - run) / changes):
        text = (
            f"the last {run:,} labels are of one class, {last!r}, so the recent loss means "
            "nothing: check what sends the labels, and that --classes names them all"
        )
        yield Advice("one_class", None, text)
    elif binary:
        yield from _on_a_rare_class(subject, final)


def _on_a_rare_class(subject: Subject, final: bool) -> Iterator[Advice]:
    totals: Any = subject.store.state.totals[0]
    found = int(totals["true_negatives"]), int(totals["true_positives"])
    sizes = found[0] + int(totals["false_positives"]), found[1] + int(totals["false_negatives"])
    rare = int(sizes[1] <= sizes[0])
    size, options = sizes[rare], subject.options
    # The first late labels judge predictions that were made before anything was learned.
    caught_up = sum(sizes) >= 0.8 * subject.fields.examples
    # Any model misses the first few, so only a very rare class is worth an early word.
    early = caught_up and _ENOUGH_RARE <= size <= _VERY_RARE * sum(sizes)
    enough = early or size >= (_FEWEST_LABELS if final else _PLENTY_RARE)
    missed = size <= _RARE * sum(sizes) and found[rare] <= _FEW_FOUND * size
    if enough and missed and not (options.flagging or options.class_weight):
        share = f"{100 * size / sum(sizes):.2g}%"
        flag = f"--flag-rate {share} to flag the highest scores"
        text = (
            f"only {share} of the labels are {subject.classes.names[rare]!r}, and the model found "
            f"{found[rare]:,} of those {size:,}, which a low loss hides: pass --class-weight "
            f"balanced, or {flag if rare else 'name that class last in --classes for --flag-rate'}"
        )
        yield Advice("rare_class", None, text)


def _on_fields(subject: Subject, final: bool) -> Iterator[Advice]:
    fields = subject.fields
    if fields.broken:
        for each in fields.report(_MOST_BROKEN):
            if each.broken:
                text = f"field {each.field!r} {_what_broke(each)}: check what sends it"
                yield Advice("broken_field", each.field, text)
    if fields.examples >= (1 if final else _ENOUGH_TO_FIND_A_FIELD):
        for option, field in fields.unfound(subject.options):
            text = f"--{option} names {field!r}, and no example has had such a feature"
            if close := get_close_matches(field, fields.names, 1):
                text += f": did you mean {close[0]!r}?"
            yield Advice("no_such_field", field, text)


def _what_broke(field: FieldReport) -> str:
    if field.broken == "missing":
        text = (
            f"has gone missing from examples, of which {field.usual_presence:.0%} used to have it"
        )
        return text + (f", and may now be named {field.renamed_to!r}" if field.renamed_to else "")
    if field.scale:
        times, way = max(field.scale, 1 / field.scale), "larger" if field.scale > 1 else "smaller"
        return f"may have a new unit, since its values are {float(f'{times:.2g}'):,g} times {way}"
    if field.broken == "zeroed":
        return "is now always 0, which it seldom was"
    return "has changed its type, between numbers and strings"


@dataclass
class _Evidence:
    since: int
    values: float = 0.0
    numbers: float = 0.0
    sentences: float = 0.0

    def add(self, value: str, stands_for: float) -> None:
        self.values += stands_for
        self.numbers += stands_for * bool(_NUMBER.fullmatch(value))
        unspaced = len(value) >= 6 and len(value.encode()) > 2.5 * len(value)
        self.sentences += stands_for * (unspaced or len(value.split()) >= 4)

    def warning(self, field: str, examples: int) -> str | None:
        new_share = self.values / max(examples - self.since, 1)
        enough = min(_ENOUGH, max(examples / 2, _ENOUGH / 4))  # A short file has fewer to show.
        if self.values >= enough and self.numbers > 0.9 * self.values:
            return (
                f"feature {field!r} looks like numbers sent as strings, and each is being learned "
                f"as a category: pass --numeric {field}, or --categorical {field} if that is right"
            )
        if self.values >= _ENOUGH and self.sentences > 0.5 * self.values and new_share > 0.2:
            return (
                f"feature {field!r} looks like free text, and each whole value is being learned "
                f"as a category: pass --text {field}"
            )
        if self.values >= _ENOUGH_FOR_AN_ID and new_share > 0.8:
            return (
                f"feature {field!r} looks like an id, since nearly every value is new, and it "
                f"only uses up --max-features: pass --ignore {field}"
            )
        return None


class Adviser:
    def __init__(self, store: Store) -> None:
        self._evidence: dict[str, _Evidence] = {}
        self._types: dict[str, str] = {}
        """By field, how it should be read."""
        self._codes: codes.CodeFinder | None = codes.CodeFinder()
        self._codes_looked_at = self._looked_at = self._broken = 0
        self._told: set[tuple[str, str | None]] = set()
        self.refused_labels = 0
        self.skip_to(store)

    def skip_to(self, store: Store) -> None:
        """Pass over the rows there are now: another process has learned them."""
        self._row = store.named_rows
        self._step = int(store.state.core["step"][0])

    def note_traffic(self, data: Bytes, starts: Ints, labels: Ints, rules: Rules) -> None:
        if self._codes:
            labelled = labels != UNLABELLED
            self._codes.add(data, starts[labelled], labels[labelled], rules)

    def advice(self, subject: Subject, final: bool = False) -> list[Advice]:
        """All that holds now. With `final` no more input will come, so less evidence will do."""
        return [
            *_on_labels(subject, self.refused_labels, final),
            *_on_fields(subject, final),
            *(Advice("field_type", field, text) for field, text in self._types.items()),
        ]

    def take_warnings(self, subject: Subject, final: bool = False) -> list[str]:
        """The advice that has not been given yet. A field that breaks again is named again."""
        steps = subject.fields.examples + int(subject.store.state.core["step"][0])
        gap = min(max(steps // 16, _FEWEST_STEPS_BETWEEN_LOOKS), _MOST_STEPS_BETWEEN_LOOKS)
        due = abs(steps - self._looked_at) >= gap or subject.fields.broken != self._broken
        if not (due or final):
            return []
        self._looked_at, self._broken = steps, subject.fields.broken
        self._look_at_strings(subject.store, subject.options)
        self._look_at_codes(subject.options, final)
        advice = self.advice(subject, final)
        standing = {(each.topic, each.field) for each in advice}
        self._told -= {told for told in self._told - standing if told[0] == "broken_field"}
        news = [each for each in advice if (each.topic, each.field) not in self._told]
        self._told |= {(each.topic, each.field) for each in news}
        return [each.text for each in news]

    def _look_at_codes(self, options: ModelOptions, final: bool) -> None:
        """Once early, and again with the whole sample."""
        if not self._codes:
            return
        size = self._codes.size
        if final or size == codes.SAMPLE or size >= codes.SAMPLE // 4 > self._codes_looked_at:
            for field in self._codes.codes():
                if field.isprintable() and not _is_under(field, options.numeric):
                    self._types[field] = (
                        f"feature {field!r} looks like codes, since neighbouring values have "
                        f"unrelated labels, and it is being learned as a quantity: pass "
                        f"--categorical {field}, or --numeric {field} if that is right"
                    )
            self._codes_looked_at = size
            self._codes = None if size == codes.SAMPLE else self._codes

    def _look_at_strings(self, store: Store, options: ModelOptions) -> None:
        """Sample the categories that got a row since the last look."""
        kinds = store.state.entries["kind"][self._row : store.named_rows]
        rows = self._row + np.flatnonzero(kinds == CATEGORY)
        sample = rows
        if len(rows) > _SAMPLE:  # At random, because fields take turns.
            sample = np.random.default_rng(self._row).choice(rows, _SAMPLE, replace=False)
        fields = set()
        for row in sample.tolist():
            name, cut = store.name(row).encode(), int(store.state.entries["field_length"][row])
            field = name[:cut].decode(errors="ignore")
            if field in self._evidence or len(self._evidence) < _MOST_FIELDS:
                evidence = self._evidence.setdefault(field, _Evidence(since=self._step))
                evidence.add(name[cut + 1 :].decode(errors="ignore"), len(rows) / len(sample))
                fields.add(field)
        self.skip_to(store)
        for field in sorted(fields - self._types.keys()):
            warning = self._evidence[field].warning(field, self._step)
            declared = _is_under(field, options.categorical + options.text)
            if warning and field.isprintable() and not declared:
                self._types[field] = warning


def _is_under(field: str, paths: tuple[str, ...]) -> bool:
    return f"{field}.".startswith(tuple(f"{path}." for path in paths))
