"""The Fraud Detection Handbook's features, each from what was known when its payment was made."""

import numpy as np

from benchmarks.payments import WAIT_SECONDS, Payment

DAY = 86_400
_WINDOWS = (DAY, 7 * DAY, 30 * DAY)
_LAST_NIGHT_HOUR = 6


def feature_sets(payments: list[Payment]) -> dict[str, np.ndarray]:
    """The handbook's 15, and the same with the amount divided by each of its card's means."""
    times = np.array([payment.at for payment in payments], np.int64)
    amounts = np.array([payment.amount for payment in payments])
    frauds = np.array([payment.reported is not None for payment in payments], float)
    weekday, hour = (times // DAY + 3) % 7, times % DAY // 3600
    cards = windows([payment.card for payment in payments], times, amounts, 0)
    terminals = windows([payment.terminal for payment in payments], times, frauds, WAIT_SECONDS)
    handbook = [amounts, weekday >= 5, hour <= _LAST_NIGHT_HOUR, *cards, *terminals]
    ratios = [amounts / np.maximum(mean, 0.01) for mean in cards[1::2]]
    return {"handbook": np.column_stack(handbook), "ratios": np.column_stack(handbook + ratios)}


def windows(
    entities: list[str], times: np.ndarray, values: np.ndarray, delay: int
) -> list[np.ndarray]:
    """For each window that ends `delay` before a row: its entity's rows, and their mean value."""
    numbers = np.unique(entities, return_inverse=True)[1]
    order = np.argsort(numbers, kind="stable")
    places = np.argsort(order)
    keys = (numbers << 34) + times  # No window reaches back to the entity before.
    sums = np.concatenate([[0], values[order].cumsum()])
    end = np.minimum(keys[order].searchsorted(keys - delay, "right"), places + 1)
    columns = []
    for window in _WINDOWS:
        start = keys[order].searchsorted(keys - delay - window, "right")
        columns += [end - start, (sums[end] - sums[start]) / np.maximum(end - start, 1)]
    return columns
