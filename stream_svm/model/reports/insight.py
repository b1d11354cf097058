"""Looking into a model: its weights by name, a score's parts, and the report."""

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints
from stream_svm.features.tokens import Tokens
from stream_svm.model.encoding.kinds import CROSS, GRID, STANDARD
from stream_svm.model.reports.calibration import lowest_score
from stream_svm.model.reports.ranking import rankings
from stream_svm.model.reports.report import Flagging, Report, Totals
from stream_svm.model.storage.cells import cells_of
from stream_svm.model.storage.names import TIMES, readable_name
from stream_svm.model.storage.state import BIAS_ROW, State
from stream_svm.model.storage.store import Store
from stream_svm.model.work import Work

_EXACT_ROWS = 4096
_CHUNK_ROWS = 1 << 13


def biases(store: Store) -> Floats:
    bias: Floats = store.learner.served(store.state, np.array([BIAS_ROW]))[0]
    return bias


def coefficients(store: Store, classes: list[str], multiclass: bool) -> tuple[object, object]:
    rows = store.rows_with_names()
    names = [store.name(row) for row in rows[1:].tolist()]
    columns = store.learner.served(store.state, rows).T.tolist()
    weights = [dict(zip(names, column[1:], strict=True)) for column in columns]
    biases = [column[0] for column in columns]
    if not multiclass:
        return weights[0], biases[0]
    return dict(zip(classes, weights, strict=False)), dict(zip(classes, biases, strict=False))


def contributions(store: Store, work: Work, size: int, output: int) -> dict[str, float]:
    """Sum the terms that the kernel has just scored, by the names of their tokens."""
    terms, weights = work.terms[:size], np.zeros(size)
    cells = cells_of(store.state, terms["row"])
    cells = cells.only(cells.outputs == output)
    weights[cells.places] = store.learner.cell_weights(store.state, cells)

    parts, alone = weights * terms["value"], terms["kind"] < CROSS
    own = terms["token"][alone]
    products = work.products[terms["token"][~alone]]
    factors = [
        tokens[:count]
        for tokens, count in zip(
            products["tokens"].tolist(), products["factors"].tolist(), strict=True
        )
    ]
    scored = np.unique(own).tolist()
    names = _token_names(work.tokens, list(set(scored).union(*factors)))

    named: dict[str, float] = {}
    for token, part in zip(scored, np.bincount(own, parts[alone])[scored].tolist(), strict=True):
        named[names[token]] = named.get(names[token], 0.0) + part
    for tokens, kind, part in zip(
        factors, terms["kind"][~alone].tolist(), parts[~alone].tolist(), strict=True
    ):
        each = [names[token] for token in tokens]
        name = TIMES.join(sorted(each) if kind == GRID else each)
        named[name] = named.get(name, 0.0) + part
    return named


def _token_names(tokens: Tokens, numbers: list[int]) -> dict[int, str]:
    keys, starts, lengths = (tokens.items[part][numbers] for part in ("key", "start", "length"))
    ends = starts + lengths
    letters = tokens.letters[: ends.max(initial=0)].tobytes()
    spelled = map(letters.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return dict(zip(numbers, map(readable_name, spelled, keys.tolist()), strict=True))


def strongest(store: Store, n: int, class_names: list[str] | None) -> list[tuple[str, float]]:
    """A number is shown by its weight per standard deviation, without its buckets.

    Grids and tenants' own weights are left out.
    """
    state = store.state
    found: list[tuple[float, int, int]] = []
    for start in range(1, store.named_rows, _CHUNK_ROWS):
        kinds = state.entries["kind"][start : min(start + _CHUNK_ROWS, store.named_rows)]
        cells = cells_of(state, start + np.flatnonzero((kinds <= STANDARD) | (kinds == CROSS)))
        weights = store.learner.cell_weights(state, cells)
        sizes = np.abs(weights)
        top = np.argpartition(-sizes, 2 * n)[: 2 * n] if 2 * n < len(sizes) else slice(None)
        columns = weights[top], cells.rows[cells.places[top]], cells.outputs[top]
        found += zip(*(column.tolist() for column in columns), strict=True)
    named: dict[str, float] = {}
    for weight, row, output in sorted(found, key=lambda item: (-abs(item[0]), item[1:])):
        if len(named) == n or weight == 0:
            break
        suffix = f" → {class_names[output]}" if class_names else ""
        named.setdefault(store.name(row) + suffix, weight)
    return list(named.items())


def _bias_and_squared_norm(store: Store) -> tuple[float, float]:
    """Exact up to twice _EXACT_ROWS. Past that, the later (and rarer) rows are sampled evenly."""
    cells = cells_of(store.state, np.arange(min(store.rows, _EXACT_ROWS)))
    weights, outputs = (
        store.learner.cell_weights(store.state, cells),
        store.state.settings["outputs"][0],
    )
    square = float(np.square(weights[outputs:]).sum())  # The bias's cells come first.
    if (rest := store.rows - _EXACT_ROWS) > 0:
        tail = np.arange(_EXACT_ROWS, store.rows, -(-rest // _EXACT_ROWS))
        square += _sum_of_squares(store, tail) * rest / len(tail)
    return float(weights[:outputs].max()), square


def _sum_of_squares(store: Store, rows: Ints) -> float:
    weights = store.learner.cell_weights(store.state, cells_of(store.state, rows))
    return float(np.square(weights).sum())


def report(store: Store, class_names: list[str]) -> Report:
    """The objective is (λ/2)‖w‖² plus the recent hinge loss. A multiclass bias is the largest."""
    state = store.state
    totals = dict(zip(state.totals.dtype.names or (), state.totals[0].item(), strict=True))
    bias, square = _bias_and_squared_norm(store)
    lam = store.learner.regularisation(state)
    return Report(
        step=int(state.core["step"][0]),
        features=store.rows - len(store.shared) - 1,
        classes=list(class_names),
        bias=bias,
        weight_norm=square**0.5,
        objective=lam / 2 * square + totals["recent_hinge_loss"],
        recent_hinge_loss=totals["recent_hinge_loss"],
        recent_zero_one_loss=totals["recent_zero_one_loss"],
        recent_majority_error=totals["recent_majority_error"],
        totals=Totals(*(totals[field] for field in Totals.__struct_fields__)),
        ranking=rankings(state),
        flags=_flagging(state) if state.settings["flagging"][0] else None,
    )


def _flagging(state: State) -> Flagging:
    settings, totals = state.settings[0], state.totals[0]
    (passed, missed), (false, true) = totals["flag_outcomes"].tolist()
    threshold = float(state.quantile["score"][0])
    if not settings["flag_rate"]:
        threshold = lowest_score(state.core[0], settings["threshold"])
    return Flagging(
        threshold=threshold if np.isfinite(threshold) else None,
        flagged=int(totals["flagged"]),
        true_positives=true,
        false_positives=false,
        true_negatives=passed,
        false_negatives=missed,
        precision=true / (true + false) if true + false else None,
        recall=true / (true + missed) if true + missed else None,
    )
