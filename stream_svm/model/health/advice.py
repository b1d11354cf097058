"""When each piece of advice holds, and its words."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from msgspec import Struct

from stream_svm.errors import shell_word
from stream_svm.model.health.fields import FieldReport
from stream_svm.model.health.survey import Suspicion
from stream_svm.model.monitor.losses import Totals

TOPICS = (
    "one_class",
    "sorted_labels",
    "rare_class",
    "broken_field",
    "no_such_field",
    "field_type",
    "leak",
    "late_labels",
    "entity_limit",
)

_FEWEST_LABELS = 10
_MANY_LATE = 0.1
_ACTIVE_MS = 7 * 86_400_000
_UNITS_MS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))
_LONG_RUN, _LONG_RUN_OF_NEGATIVES = 200, 10_000
_USUAL_RUNS = 100
_MINORITY, _RARE, _VERY_RARE = 0.4, 0.05, 0.015
_FEW_FOUND, _SELDOM_PREDICTED = 0.1, 0.5
_ENOUGH_VERY_RARE, _ENOUGH_RARE, _PLENTY_RARE = 25, 150, 2000
_FIELD_TYPES = {
    "numbers": "looks like numbers sent as strings, and each is being learned as a category: "
    "pass --numeric {field} (or --categorical {field} if that is right)",
    "text": "looks like free text, and each whole value is being learned as a category: "
    "pass --text {field}",
    "id": "looks like an id, since nearly every value is new, and it only uses up "
    "--max-features: pass --ignore {field} (or --entity {field} if values come back)",
    "entity": "looks like a card, user or address, since it has very many values and they come "
    "back: pass --entity {field} to learn from each one's recent past (or --categorical {field} if "
    "it is a plain category)",
    "codes": "looks like codes, since neighbouring values have unrelated labels, and it is being "
    "learned as a quantity: pass --categorical {field} (or --numeric {field} if that is right)",
}


class Advice(Struct, frozen=True):
    topic: str
    field: str | None
    text: str


def on_labels(
    labels: Any, names: Sequence[str], binary: bool, assuming: bool, refused: int, final: bool
) -> Iterator[Advice]:
    """`labels` is the monitor's record of them. With `final`, less evidence will do.

    `assuming` says that the model has been learning with `--on-timeout`.
    """
    counts, run, changes = labels["counts"], int(labels["run"]), int(labels["changes"])
    total = int(counts.sum())
    if total < _FEWEST_LABELS:
        return
    # Positives, or any labels but the assumed one, may be rare. It takes far longer to miss them.
    is_usual = labels["last"] == counts.argmax() if assuming else binary and labels["last"] == 0
    long_run = _LONG_RUN_OF_NEGATIVES if is_usual else _LONG_RUN
    last = names[labels["last"]]
    if not changes and (final or refused >= _FEWEST_LABELS or run >= long_run):
        others = f" ({refused:,} more were refused)" if refused else ""
        remedy = (
            "check that the other labels are sent, with their examples' ids, and within the wait"
            if assuming
            else "check that --classes names both, or, if only positives are ever reported, label "
            "the rest with --on-timeout"
        )
        text = (
            f"all {total:,} labels{others} are of one class, {last!r}, so the loss means nothing: "
            + remedy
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


def on_a_rare_class(
    totals: Totals, names: Sequence[str], examples: int, final: bool
) -> Iterator[Advice]:
    found = totals.true_negatives, totals.true_positives
    sizes = found[0] + totals.false_positives, found[1] + totals.false_negatives
    rare = int(sizes[1] <= sizes[0])
    size = sizes[rare]
    # The first late labels judge predictions that were made before anything was learned.
    caught_up = sum(sizes) >= 0.8 * examples
    # Any model misses the first few, so only a very rare class is worth an early word.
    needed = _ENOUGH_VERY_RARE if size <= _VERY_RARE * sum(sizes) else _ENOUGH_RARE
    enough = size >= (_FEWEST_LABELS if final else needed if caught_up else _PLENTY_RARE)
    predicted = found[rare] + sizes[1 - rare] - found[1 - rare]
    seldom = predicted <= max(_SELDOM_PREDICTED * size, _RARE * sum(sizes))
    minority = size <= _MINORITY * sum(sizes)  # Weights do nothing for classes of much one size.
    if enough and minority and seldom and found[rare] <= _FEW_FOUND * size:
        share = f"{100 * size / sum(sizes):.2g}%"
        flag = f"--flag-rate {share} to flag the highest scores"
        text = (
            f"{share} of the labels are {names[rare]!r}, and the model found only "
            f"{found[rare]:,} of those {size:,}, which a low loss hides: pass --class-weight "
            f"balanced or {flag if rare else 'name that class last in --classes for --flag-rate'}"
        )
        yield Advice("rare_class", None, text)


def on_late_labels(share: float, delay_ms: int) -> Iterator[Advice]:
    if share >= _MANY_LATE:
        yield Advice(
            "late_labels",
            None,
            f"About {share:.0%} of the labels come after their example's wait has ended, and are "
            f"not learned: pass a longer wait, such as --label-wait {_duration(delay_ms)}.",
        )


def on_the_entity_limit(limit: int, idle_ms: int) -> Iterator[Advice]:
    if idle_ms < _ACTIVE_MS:
        text = (
            f"--max-entities is pushing out values that were seen only {_duration(idle_ms)} ago, "
            f"and they come back with no history: pass more than {limit:,}"
        )
        yield Advice("entity_limit", None, text)


def _duration(milliseconds: int) -> str:
    """Rounded up, as an option would take it."""
    unit, size = next(each for each in _UNITS_MS if milliseconds >= each[1] or each[0] == "s")
    return f"{-(-milliseconds // size)}{unit}"


def on_a_broken_field(field: FieldReport) -> Advice:
    if field.broken == "missing":
        how = f"has gone missing from examples, of which {field.usual_presence:.0%} used to have it"
        how += f", and may now be named {field.renamed_to!r}" if field.renamed_to else ""
    elif field.scale:
        times, way = max(field.scale, 1 / field.scale), "larger" if field.scale > 1 else "smaller"
        how = f"may have a new unit, since its values are {float(f'{times:.2g}'):,g} times {way}"
    elif field.broken == "zeroed":
        how = "is now always 0, which it seldom was"
    else:
        how = "has changed its type, between numbers and strings"
    return Advice("broken_field", field.field, f"field {field.field!r} {how}: check what sends it")


def on_an_unknown_field(option: str, field: str, known: list[str]) -> Advice:
    text = f"--{option} names {field!r}, and no example has had such a feature"
    if close := get_close_matches(field, known, 1):
        text += f": did you mean {close[0]!r}?"
    return Advice("no_such_field", field, text)


def on_a_suspicion(field: str, suspicion: Suspicion, names: Sequence[str]) -> Advice:
    word = shell_word(field)
    if suspicion.kind == "leak":
        text = (
            f"feature {field!r} is filled only when the label is {names[suspicion.label]!r}, so it "
            f"may leak the label and flatter every figure: pass --ignore {word} unless it is known "
            "before the label is"
        )
        return Advice("leak", field, text)
    text = f"feature {field!r} {_FIELD_TYPES[suspicion.kind].format(field=word)}"
    return Advice("field_type", field, text)
