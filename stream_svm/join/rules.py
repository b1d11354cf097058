"""What becomes of each event.

The rules turn events into steps for the model: score this example, teach it that label, count it.
An example can be taught several times within its wait, and is counted once. An event's fate depends
on the events before it alone, never on where a batch ends or when a commit falls.

They work on a copy of the rows that the batch can touch, which join.py fetches and stores again.
"""

from math import isnan
from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.join.keys import Keys
from stream_svm.join.rows import EARLY_LABEL, EXAMPLE, GONE, LEARNED_ID
from stream_svm.model.batches import ASSUMED, COUNT, SCORE, TEACH, UNLABELLED
from stream_svm.model.storage.index import ABSENT, Index
from stream_svm.model.storage.sections import record

LABEL_OUTCOMES = ("joined", "revised", "withdrawn", "repeated", "unmatched")
EXAMPLE_OUTCOMES = ("timeout", "overflow", "replaced")
TALLY = record(
    **dict.fromkeys(LABEL_OUTCOMES + EXAMPLE_OUTCOMES, 0),
    steps=0,  # how many are filled in
    delays=0,
    head=0,  # the first row that has not expired
    end=0,  # where the next new row goes
    pending=0,
)
STEP = record(action=0, event=0, row=0, label=0, weight=0.0, time=0, date=0)
"""`event` is the example to score, or ABSENT. `row` is ABSENT if the example does not wait."""
STEPS_PER_EVENT = 2


class Arrivals(NamedTuple):
    """The usable events of a batch, as columns."""

    keys: Keys
    has_id: Flags
    has_features: Flags
    times: Ints
    label_times: Ints
    """What decides which of two labels is the later."""
    partitions: Ints
    labels: Ints
    weights: Floats
    """NaN where the message has none."""
    starts: Ints
    """Of the packed features."""


class Settings(NamedTuple):
    wait: int
    assumed: int
    """The class number of `--on-timeout`, or UNLABELLED."""
    labels_lost_before: int
    max_pending: int
    silence: int
    """For how long every input has been silent."""


class Desk(NamedTuple):
    """The working copy of one batch: all that the rules read and write, apart from the events."""

    rows: Records
    """The oldest rows, then those that the events' ids have, and then room for new ones."""
    window: int
    """How many of `rows`, from the first, are consecutive. Only these can expire."""
    by_key: Index
    dirty: Flags
    steps: Records
    delays: Ints
    """The milliseconds from an example to its first label, for each such label."""
    tally: Records
    settings: Settings


@entry_point
def decide(desk: Desk, events: Arrivals, clock: Ints, first: int) -> int:
    """Go through the events from `first` on. `clock` has a reading for each, and one for the end.

    Return where it stopped, which is early if more rows are due than the window holds.
    """
    for i in range(first, len(clock)):
        if not _expire(desk, clock[i]):
            return i
        if i == len(events.times):
            break
        time = max(events.times[i], clock[i])  # A late event gets a whole wait too.
        at = desk.by_key.find(events.keys[i, 0])
        if at != ABSENT and desk.rows[at].kind >= EXAMPLE and _is_due(desk, desk.rows[at], time):
            _end_wait(desk, at)  # The clock lags, so this row goes by the event's own time.
        if at != ABSENT and desk.rows[at].kind < EXAMPLE:
            at = ABSENT
        if at != ABSENT and desk.rows[at].key_high != events.keys[i, 1]:
            at = ABSENT
        if events.has_features[i]:
            _on_example(desk, events, i, at, time)
        else:
            _on_label(desk, events, i, at, time)
    return len(clock)


@compiled
def _on_example(desk: Desk, events: Arrivals, i: int, earlier: int, time: int) -> None:
    """Score the example at once, and teach it its own label or the assumed one."""
    tally, settings = desk.tally[0], desk.settings
    holding, row = settings.assumed != UNLABELLED, _draft(desk, events, i, EXAMPLE, time)
    if earlier != ABSENT:
        _succeed(desk, earlier, row)
    if holding and tally.pending >= settings.max_pending:
        # Pushing out the oldest would keep every example from its slower labels.
        tally.overflow += 1
        _step(desk, SCORE, i, ABSENT, UNLABELLED, 1.0, time, time)
        return
    row.counts_at_end = holding
    row.assumed = settings.assumed if time >= settings.labels_lost_before else UNLABELLED
    at = _keep_draft(desk) if holding or events.has_id[i] else ABSENT
    tally.pending += at != ABSENT and not row.counted
    _teach(desk, row, at, SCORE, i, time)


@compiled
def _succeed(desk: Desk, at: int, heir: Any) -> None:
    """Replace the row that has a new example's id: an early label, or an earlier version."""
    old, tally = desk.rows[at], desk.tally[0]
    inherits = old.has_label and (not heir.has_label or old.label_time > heir.label_time)
    if old.kind == EARLY_LABEL:
        if not inherits:
            tally.repeated += 1
        else:
            _count_label(desk, heir, old.label, old.label_time)
    elif old.kind == EXAMPLE:
        revised = old.has_label and not inherits and old.label != heir.label
        tally.revised += revised
        tally.replaced += not old.counted
        inherits = inherits and not old.counted
        if revised or not old.counted:  # Otherwise it is the id's next example, not its correction.
            _step(desk, TEACH, ABSENT, at, UNLABELLED, 0.0, heir.time, old.time)
    if inherits and old.kind != LEARNED_ID:
        _set_label(heir, old.label, old.label_weight, old.label_time)
    _remove(desk, at)


@compiled
def _on_label(desk: Desk, events: Arrivals, i: int, at: int, time: int) -> None:
    """The latest label stands. One whose example has not come waits for it."""
    if at == ABSENT:
        _draft(desk, events, i, EARLY_LABEL, time)
        _keep_draft(desk)
        return
    row, tally, label_time = desk.rows[at], desk.tally[0], events.label_times[i]
    if row.kind == LEARNED_ID or (row.has_label and label_time < row.label_time):
        tally.repeated += 1
        return
    _count_label(desk, row, events.labels[i], label_time)
    _set_label(row, events.labels[i], events.weights[i], label_time)
    desk.dirty[at] = True
    if row.kind == EXAMPLE:  # Even a repeat is taught, for the first may have come in a pause.
        _teach(desk, row, at, 0, ABSENT, time)


@compiled
def _count_label(desk: Desk, row: Any, label: int, time: int) -> None:
    tally = desk.tally[0]
    if row.has_label and row.label == label:
        tally.repeated += 1
    elif label == UNLABELLED:
        tally.withdrawn += 1
    elif row.has_label:
        tally.revised += 1
    else:
        tally.joined += 1
    if not row.has_label:
        desk.delays[tally.delays] = time - row.time if time > row.time else 0
        tally.delays += 1


@compiled
def _teach(desk: Desk, row: Any, at: int, action: int, event: int, time: int) -> None:
    """Without `--on-timeout`, the losses do not wait: they count an example's first label."""
    label, weight = _standing_label(row)
    action |= TEACH if row.has_label else TEACH | ASSUMED
    if label != UNLABELLED and not (row.counted or row.counts_at_end):
        action, row.counted = action | COUNT, True
        desk.tally[0].pending -= at != ABSENT
    row.untaught = False
    _step(desk, action, event, at, label, weight, time, row.time)


@compiled
def _standing_label(row: Any) -> tuple[int, float]:
    """A weight of 0 says that the outcome is unknown."""
    label, weight = np.int64(row.label if row.has_label else row.assumed).item(), row.weight
    if row.has_label and not isnan(row.label_weight):
        weight = row.label_weight
    return (label if weight else UNLABELLED), weight


@compiled
def _expire(desk: Desk, clock: int) -> bool:
    """End the waits that are over, oldest first. False if the next row is beyond the window."""
    tally, settings = desk.tally[0], desk.settings
    while tally.head != desk.window:
        if tally.head == tally.end:
            return True
        row = desk.rows[tally.head]
        if row.kind < EXAMPLE:
            pass
        elif settings.assumed == UNLABELLED and tally.pending > settings.max_pending:
            # This comes first, as it does where a batch ends and the next reading is not known.
            tally.overflow += row.kind == EXAMPLE and not row.counted
            tally.unmatched += row.kind == EARLY_LABEL
            _remove(desk, tally.head)
        elif _is_due(desk, row, clock):
            _end_wait(desk, tally.head)
        else:
            return True
        tally.head += 1
    return False


@compiled
def _is_due(desk: Desk, row: Any, clock: int) -> bool:
    """After a silence as long as its wait, a row is due whatever its time."""
    return bool(row.time < clock - row.wait or row.wait <= desk.settings.silence)


@compiled
def _end_wait(desk: Desk, at: int) -> None:
    row, tally = desk.rows[at], desk.tally[0]
    tally.unmatched += row.kind == EARLY_LABEL
    if row.kind == EXAMPLE and not row.counted:
        tally.timeout += not row.has_label
        label, weight = _standing_label(row)
        action = COUNT | TEACH * row.untaught | ASSUMED * (not row.has_label)
        if label != UNLABELLED:
            _step(desk, action, ABSENT, at, label, weight, row.time + row.wait, row.time)
    _remove(desk, at)


@compiled
def _draft(desk: Desk, events: Arrivals, i: int, kind: int, time: int) -> Any:
    """Write the event into the first free row. It is stored only if `_keep_draft` follows."""
    row = desk.rows[desk.tally[0].end]
    row.key, row.key_high, row.kind = events.keys[i, 0], events.keys[i, 1], kind
    row.time, row.wait, row.partition = time, desk.settings.wait, events.partitions[i]
    row.weight = 1.0 if isnan(events.weights[i]) else events.weights[i]
    _set_label(row, events.labels[i], events.weights[i], events.label_times[i])
    row.has_label = kind == EARLY_LABEL or events.labels[i] != UNLABELLED
    row.assumed, row.counts_at_end, row.counted = UNLABELLED, False, False
    return row


@compiled
def _keep_draft(desk: Desk) -> int:
    at: int = desk.tally[0].end
    desk.by_key.add(at)
    desk.tally[0].end += 1
    return at


@compiled
def _set_label(row: Any, label: int, weight: float, time: int) -> None:
    row.has_label, row.label, row.label_weight, row.label_time = True, label, weight, time


@compiled
def _remove(desk: Desk, at: int) -> None:
    row = desk.rows[at]
    desk.tally[0].pending -= row.kind == EXAMPLE and not row.counted
    row.kind, desk.dirty[at] = GONE, True


@compiled
def _step(
    desk: Desk, action: int, event: int, at: int, label: int, weight: float, time: int, date: int
) -> None:
    step = desk.steps[desk.tally[0].steps]
    step.action, step.event, step.row, step.label = action, event, at, label
    step.weight, step.time, step.date = weight, time, date
    desk.tally[0].steps += 1
