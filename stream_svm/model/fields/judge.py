"""At the end of a window: how far each field has shifted, and whether it has broken.

Healthy fields drift, and a month or a price may leave its old values altogether. So a shift alone
is never a break. A break is one of the few changes that a fault upstream makes and the world
seldom does.
"""

import math
from typing import Any

from stream_svm.compiled.jit import compiled
from stream_svm.model.fields.table import (
    ABSENT,
    BINS,
    COUNT,
    HEALTHY,
    MISSING,
    MOST_FIELDS,
    POSITIVE,
    RESCALED,
    RETYPED,
    SQUARES,
    STRINGS,
    SUM,
    WINDOW,
    ZERO,
    ZEROED,
    FieldTable,
    free,
    mean_and_spread,
    total,
)

FEWEST_USUAL_SIZES = 20
_FEWEST_SIZES = 5
"""A window with fewer numbers than this carries their sizes over to the next."""
_DECADES = 1.4
"""25-fold."""
_STANDARD_ERRORS = 6
_MEMORY = 50 * WINDOW
_RARE = 0.05
_WINDOWS_UNTIL_USUAL = 1250
"""About two million examples. Then a field that is still broken is followed afresh."""


@compiled
def end_window(table: FieldTable) -> None:
    summary = table.summary[0]
    crowded, left, summary.broken = summary.fields == MOST_FIELDS, summary.fields, 0
    for row in range(MOST_FIELDS):
        if not left:
            break
        field, tally = table.fields[row], table.tallies[row]
        if not field.key:
            continue
        present = total(tally.counts, ZERO, BINS)
        tally.counts[ABSENT] = max(WINDOW - present, 0.0)
        _judge(field, tally)
        left -= 1
        summary.broken += field.fault != HEALTHY
        table.changed[row] = table.counted[row] = True
        rare = total(field.usual, ZERO, BINS) <= _RARE * total(field.usual, 0, BINS)
        if field.broken_windows > _WINDOWS_UNTIL_USUAL or (crowded and rare and not present):
            free(table, row)


@compiled
def _judge(field: Any, tally: Any) -> None:
    """A window becomes usual only if the next is healthy too, since a break may start in it."""
    fault = _fault(field, tally)
    field.shift = 1.0 if fault == RESCALED else _distance(field.usual, tally.counts)
    if fault == HEALTHY and field.fault == HEALTHY:
        _absorb(field)
    field.fault = fault
    field.broken_windows = 0 if fault == HEALTHY else field.broken_windows + 1
    for i in range(BINS):
        field.recent[i], tally.counts[i] = tally.counts[i], 0
    enough = tally.sizes[COUNT] >= _FEWEST_SIZES
    for i in range(3):
        field.recent_sizes[i] = tally.sizes[i] * enough
        tally.sizes[i] -= field.recent_sizes[i]


@compiled
def _absorb(field: Any) -> None:
    kept = 1 - WINDOW / _MEMORY if total(field.usual, 0, BINS) >= _MEMORY else 1.0
    for i in range(BINS):
        field.usual[i] = kept * field.usual[i] + field.recent[i]
    for i in range(3):
        field.usual_sizes[i] = kept * field.usual_sizes[i] + field.recent_sizes[i]


@compiled
def _distance(usual: Any, counts: Any) -> float:
    """The total variation distance."""
    examples, distance = total(usual, 0, BINS), 0.0
    if not examples:
        return 0.0
    for i in range(BINS):
        distance += abs(usual[i] / examples - counts[i] / WINDOW)
    return min(distance / 2, 1.0)


@compiled
def _fault(field: Any, tally: Any) -> int:
    usual, counts = field.usual, tally.counts
    examples = total(usual, 0, BINS)
    if examples < 2 * WINDOW:
        return HEALTHY
    present, now = total(usual, ZERO, BINS), total(counts, ZERO, BINS)
    if _has_halved(present, examples, now, WINDOW):
        return MISSING
    strings, strings_now = total(usual, STRINGS, BINS), total(counts, STRINGS, BINS)
    if now >= FEWEST_USUAL_SIZES and abs(strings / present - strings_now / now) > 0.5:
        return RETYPED
    sizes = field.usual_sizes
    if sizes[COUNT] < FEWEST_USUAL_SIZES:
        return HEALTHY
    mean, spread = mean_and_spread(sizes[COUNT], sizes[SUM], sizes[SQUARES])
    seldom_zero = total(usual, POSITIVE, STRINGS) > 0.9 * present
    if seldom_zero and spread > 1e-3 and counts[ZERO] == now >= FEWEST_USUAL_SIZES:
        return ZEROED
    count = tally.sizes[COUNT]
    if count < _FEWEST_SIZES:
        return RESCALED if field.fault == RESCALED else HEALTHY
    mean_now, spread_now = mean_and_spread(count, tally.sizes[SUM], tally.sizes[SQUARES])
    field.decades = mean_now - mean
    error = spread * math.sqrt(1 / count + 1 / sizes[COUNT])
    moved = abs(field.decades) > max(_DECADES, _STANDARD_ERRORS * error)
    # Another unit moves every value alike. A change in the mix of small and large ones does not.
    alike = spread_now < 1.5 * spread + 0.2
    still = field.fault == RESCALED and abs(field.decades) > _DECADES / 2
    return RESCALED if (moved and alike) or still else HEALTHY


@compiled
def _has_halved(before: float, of_before: float, now: float, of_now: float) -> bool:
    pooled = (before + now) / (of_before + of_now)
    error = math.sqrt(max(pooled * (1 - pooled), 0.0) * (1 / of_before + 1 / of_now))
    fall = before / of_before - now / of_now
    return fall > max(before / of_before / 2, _STANDARD_ERRORS * error)
