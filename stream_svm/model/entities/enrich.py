"""The compiled pass that gives each example its entities' history, and then adds it to that."""

from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.wire import FIXMAP, FIXSTR, skip_item
from stream_svm.features import derived
from stream_svm.features.tokens import CATEGORY, MAX_NAME_BYTES, NUMBER, Tokens
from stream_svm.features.walk import FINE, Rules, walk
from stream_svm.limits import NO_TIME
from stream_svm.model.batches import ASSUMED, COUNT, SCORE, TEACH, UNLABELLED
from stream_svm.model.entities import history
from stream_svm.model.entities.table import MOST_FOLLOWED, MOST_REPORTS, NO_ROW, EntityTable
from stream_svm.model.storage.index import ABSENT

_MAP16, _STR16 = 0xDE, 0xDA
MOST_BYTES_PER_ENTITY = (1 + MOST_FOLLOWED) * (2 * MAX_NAME_BYTES + 88)


class EntityFields(NamedTuple):
    """How to find an example's entity values and numbers, and working space for that."""

    rules: Rules
    names: Bytes
    name_bounds: Ints
    binary: bool
    """Whether the model has two classes, and so a positive one whose labels can be counted."""
    numbers: Ints
    """[followed field]: its token in the example at hand."""
    copy: Records
    """One entity, for an example that must not change the table."""


class EntityBatch(NamedTuple):
    data: Bytes
    starts: Ints
    labels: Ints
    weights: Floats
    actions: Ints
    sources: Ints
    times: Ints
    dates: Ints
    saved: Records
    from_stream: bool
    usual: int
    """The assumed or negative class. A real label of any other class counts as a report."""
    stamp: float
    """0 if labels are to be ignored."""
    coverage: Floats
    """Filled in for each step that is scored: see `Examples.coverage`."""


@entry_point
def enrich(
    table: EntityTable,
    fields: EntityFields,
    tokens: Tokens,
    steps: EntityBatch,
    out: Bytes,
    bounds: Ints,
    first: int,
) -> int:
    """Go through the steps from `first` on. Each that is scored now goes to `out[bounds[i]:]`.

    Return where it stopped, which is early if `out` or `table.numbers` is too small.
    """
    entities, heeds_labels = len(fields.name_bounds) - 1, fields.binary and steps.stamp > 0
    for i in range(first, len(steps.starts)):
        start, at, action = steps.starts[i], bounds[i], steps.actions[i]
        bounds[i + 1], has_outcomes = at, _has_outcomes(table.summary[0])
        if action == COUNT and not has_outcomes:
            continue
        outcome, count, end = walk(steps.data, start, fields.rules, tokens)
        count, time = (count if outcome == FINE else 0), steps.times[i]
        if action & SCORE:
            end = end if outcome == FINE else skip_item(steps.data, start)
            if at + end - start + 4 + entities * MOST_BYTES_PER_ENTITY > len(out):
                return i
            if not _find_numbers(table, fields, tokens, count, steps.from_stream):
                return i
            if steps.from_stream:
                time = history.plausible_time(table.summary[0], time)
            steps.coverage[i], out[at] = _coverage(table.summary[0]), derived.MARK
            header = _copy(out, at + 1, steps.data, start, end)
            at, groups = header + 3, 0
            for entity in range(entities):
                token = _find_value(fields, tokens, count, entity)
                if token != ABSENT:
                    at, more = _write(
                        table, fields, tokens, token, time, steps.from_stream, out, at
                    )
                    groups += more
            _write_map(out, header, groups)
        bounds[i + 1] = at
        label = steps.labels[i] if steps.weights[i] > 0 else UNLABELLED
        heeded = heeds_labels and label != UNLABELLED
        if heeds_labels and table.summary[0].waits:
            saved = steps.saved[steps.sources[i]]
            positive = heeded and label != steps.usual and not action & ASSUMED
            if action & TEACH and positive != _is_reported(saved):
                _report(table, fields, tokens, count, steps.dates[i], saved, steps.stamp)
            heeded &= positive == _is_reported(saved)  # They differ for a label sent while paused.
        if heeded and has_outcomes and action & COUNT:
            _note_outcome(table, fields, tokens, count, label == 1, time)
    return len(steps.starts)


@compiled
def _has_outcomes(summary: Any) -> bool:
    """Whether to give outcome features. With late labels, only a model that had them does."""
    return bool(summary.learned > 0 or not summary.waits)


@compiled
def _coverage(summary: Any) -> float:
    # A late positive's counts are older than today's negatives', so they must not rise with time.
    return 1.0 if _has_outcomes(summary) else history.coverage(summary)


@compiled
def _is_reported(saved: Any) -> bool:
    return bool(saved.positive_since and not saved.positive_until)


@compiled
def _report(
    table: EntityTable,
    fields: EntityFields,
    tokens: Tokens,
    count: int,
    date: int,
    saved: Any,
    stamp: float,
) -> None:
    """Add an example to its entities' positives, or take it out if it is among them."""
    change, summary = -1 if _is_reported(saved) else 1, table.summary[0]
    if change > 0:
        saved.positive_since = stamp
    saved.positive_until = stamp if change < 0 else 0.0
    for entity in range(len(fields.name_bounds) - 1):
        row = _find_row(table, fields, tokens, count, entity)
        if row != NO_ROW:
            history.note_report(table.entities.edit(row), date, change)
            report = table.reports.edit(summary.reports % MOST_REPORTS)
            report.key, report.date, report.stamp = table.entities.rows[row].key, date, stamp
            report.change, report.applied = change, True
            summary.reports += 1


@entry_point
def switch_reports(table: EntityTable, numbers: Ints) -> None:
    """Undo each of these reports, or make it again if it had been undone."""
    for number in numbers:
        report = table.reports.edit(number)
        row, report.applied = table.find(report.key), not report.applied
        if row != NO_ROW:
            change = report.change * (1 if report.applied else -1)
            history.note_report(table.entities.edit(row), report.date, change)


@compiled
def _write(
    table: EntityTable,
    fields: EntityFields,
    tokens: Tokens,
    token: int,
    time: int,
    from_stream: bool,
    out: Bytes,
    at: int,
) -> tuple[int, int]:
    """Write one entity's features. Return where they end, and in how many groups they are."""
    value = tokens.items[token]
    row = table.find(value.key)
    fields.copy[0] = table.entities.rows[row]
    entity = fields.copy[0]
    if row == NO_ROW:
        entity.time = NO_TIME
    history.advance(entity, time)

    header = _write_name(out, at, tokens, value, value, False)
    summary = table.summary[0]
    at = history.write_activity(out, header + 3, entity, _coverage(summary))
    if fields.binary and _has_outcomes(summary):
        at = history.write_outcomes(out, at, entity, summary.positive_share)
    at = history.write_reports(out, at, entity)
    _write_map(out, header, (at - header) // derived.MEMBER_BYTES)
    groups = 1
    for field in range(table.numbers.rows.shape[1]):
        if fields.numbers[field] != ABSENT and table.numbers.rows[row, field].seen:
            number = tokens.items[fields.numbers[field]]
            at = _write_name(out, at, tokens, value, number, True)
            out[at], groups = FIXMAP + 2, groups + 1
            at = history.write_number(out, at + 1, table.numbers.rows[row, field], number.value)

    if from_stream:
        row = table.visit(value.key, row)
        entity.key, entity.visit = value.key, table.entities.rows[row].visit
        history.note_example(entity)
        table.entities.put(row, entity)
        for field in range(table.numbers.rows.shape[1]):
            if fields.numbers[field] != ABSENT:
                number = tokens.items[fields.numbers[field]]
                table.numbers.mark_dirty(row)
                history.note_number(table.numbers.rows[row, field], number.value)
    return at, groups


@compiled
def _note_outcome(
    table: EntityTable, fields: EntityFields, tokens: Tokens, count: int, positive: bool, time: int
) -> None:
    history.note_share(table.summary[0], positive)
    for entity in range(len(fields.name_bounds) - 1):
        row = _find_row(table, fields, tokens, count, entity)
        if row != NO_ROW:
            record = table.entities.edit(row)
            if time > record.time:
                history.advance(record, time)
            history.note_outcome(record, positive)


@compiled
def _find_row(
    table: EntityTable, fields: EntityFields, tokens: Tokens, count: int, entity: int
) -> int:
    token = _find_value(fields, tokens, count, entity)
    return NO_ROW if token == ABSENT else table.find(tokens.items[token].key)


@compiled
def _find_value(fields: EntityFields, tokens: Tokens, count: int, entity: int) -> int:
    """The token of an entity's value, or ABSENT. In a list, the first value counts."""
    start, length = fields.name_bounds[entity], fields.name_bounds[entity + 1]
    length -= start
    for i in range(count):
        token = tokens.items[i]
        if token.kind == CATEGORY and token.field_length == length:
            same = 0
            while (
                same < length and tokens.letters[token.start + same] == fields.names[start + same]
            ):
                same += 1
            if same == length:
                return i
    return ABSENT


@compiled
def _find_numbers(
    table: EntityTable, fields: EntityFields, tokens: Tokens, count: int, from_stream: bool
) -> bool:
    """Fill `fields.numbers`. Return whether the table is wide enough for the fields followed."""
    summary = table.summary[0]
    for field in range(MOST_FOLLOWED):
        fields.numbers[field] = ABSENT
    for i in range(count):
        if tokens.items[i].kind == NUMBER:
            field = 0
            while field < summary.followed and summary.followed_keys[field] != tokens.items[i].key:
                field += 1
            if from_stream and field == summary.followed < MOST_FOLLOWED:
                summary.followed_keys[field], summary.followed = tokens.items[i].key, field + 1
            if field < summary.followed:
                fields.numbers[field] = i
    return bool(summary.followed <= table.numbers.rows.shape[1])


@compiled
def _write_map(out: Bytes, at: int, members: int) -> None:
    out[at], out[at + 1], out[at + 2] = _MAP16, members >> 8, members & 255


@compiled
def _write_name(out: Bytes, at: int, tokens: Tokens, value: Any, number: Any, both: bool) -> int:
    """Write "card", or "card.amount", as a MessagePack string."""
    length = value.field_length + (1 + number.length if both else 0)
    if length < 32:
        out[at], at = FIXSTR + length, at + 1
    else:
        out[at], out[at + 1], out[at + 2], at = _STR16, length >> 8, length & 255, at + 3
    at = _copy(out, at, tokens.letters, value.start, value.start + value.field_length)
    if not both:
        return at
    out[at] = ord(".")
    return _copy(out, at + 1, tokens.letters, number.start, number.start + number.length)


@compiled
def _copy(out: Bytes, at: int, source: Bytes, start: int, end: int) -> int:
    for i in range(end - start):
        out[np.uint64(at + i)] = source[np.uint64(start + i)]
    return at + end - start
