"""The peers' hand-built features, each from what was known when its payment was made."""

import numpy as np

from benchmarks.payments import DAY, WAIT_SECONDS, Payment

_WINDOWS = (DAY, 7 * DAY, 30 * DAY)
_LAST_NIGHT_HOUR = 6


def feature_sets(payments: list[Payment]) -> dict[str, np.ndarray]:
    """The Fraud Detection Handbook's 15, and those with the amount ÷ each of its card's means."""
    times = np.array([payment.at for payment in payments], np.int64)
    amounts = np.array([payment.amount for payment in payments])
    frauds = np.array([payment.reported is not None for payment in payments], float)
    weekday, hour = (times // DAY + 3) % 7, times % DAY // 3600
    cards = windows([payment.card for payment in payments], times, amounts, 0)
    terminals = windows([payment.terminal for payment in payments], times, frauds, WAIT_SECONDS)
    handbook = [amounts, weekday >= 5, hour <= _LAST_NIGHT_HOUR, *cards, *terminals]
    ratios = [amounts / np.maximum(mean, 0.01) for mean in cards[1::2]]
    return {"handbook": np.column_stack(handbook), "ratios": np.column_stack(handbook + ratios)}


def as_labels_come(payments: list[Payment]) -> np.ndarray:
    """The amount against its card's past, and the frauds reported so far of card and terminal."""
    times = np.array([payment.at for payment in payments], np.int64)
    amounts = np.array([payment.amount for payment in payments])
    reported = report_times(payments)
    cards, terminals = [p.card for p in payments], [p.terminal for p in payments]
    of_card, of_terminal = (windows(each, times, amounts, 0) for each in (cards, terminals))
    columns = [amounts, np.log1p(amounts)]
    for count, mean in zip(of_card[::2], of_card[1::2], strict=True):
        usual = np.where(count > 1, (count * mean - amounts) / np.maximum(count - 1, 1), amounts)
        columns += [np.log1p(usual), (amounts + 1) / (usual + 1)]
    for entities, past in ((cards, of_card), (terminals, of_terminal)):
        frauds = known_frauds(entities, times, amounts, reported)
        for count, fraud_count in zip(past[::2], frauds.T, strict=False):
            columns += [np.log1p(count), np.log1p(fraud_count), fraud_count / count]
        columns += list(frauds.T[len(_WINDOWS) :])
    return np.column_stack(columns)


def report_times(payments: list[Payment]) -> np.ndarray:
    return np.array([payment.reported or np.inf for payment in payments])


def known_frauds(
    entities: list[str], times: np.ndarray, amounts: np.ndarray, reported: np.ndarray
) -> np.ndarray:
    """For each row, from its entity's frauds that were reported before it, or else zeros.

    The columns are how many were made in each window; how near the newest is, in days and in
    payments; and the age of the oldest and the mean amount, in the longest window.
    """
    numbers = np.unique(entities, return_inverse=True)[1]
    table = np.zeros((len(times), len(_WINDOWS) + 4))
    for rows in np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1]):
        if not len(places := np.flatnonzero(np.isfinite(reported[rows]))):
            continue
        frauds, now = rows[places], times[rows, None]
        known = reported[frauds] < now
        ages = np.where(known, now - times[frauds], np.inf)
        since = np.where(known, np.arange(len(rows))[:, None] - places, np.inf)
        recent = ages < _WINDOWS[-1]
        table[rows] = np.column_stack(
            [
                *((ages < window).sum(1) for window in _WINDOWS),
                np.exp(-ages.min(1) / _WINDOWS[1]),
                1 / since.min(1),
                np.where(recent, ages, 0).max(1) / DAY,
                np.log1p(recent @ amounts[frauds] / np.maximum(recent.sum(1), 1)),
            ]
        )
    return table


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
