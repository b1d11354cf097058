"""Looking into a learner: its weights by name, and the parts of a score."""

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.features import tokens
from stream_svm.model.batches import NO_CLASS
from stream_svm.model.encoding import encoder
from stream_svm.model.encoding.vocabulary import CROSS, GRID, STANDARD, TIMES, readable_name
from stream_svm.model.learner.learner import Learner
from stream_svm.model.svm.weights import BIAS_ROW

_EXACT_ROWS = 4096
_CHUNK_ROWS = 1 << 13


def biases(learner: Learner) -> Floats:
    """[output]."""
    bias: Floats = learner.served_matrix(np.array([BIAS_ROW]))[0]
    return bias


def coefficients(learner: Learner, classes: list[str]) -> tuple[object, object]:
    """A plain model's weights by name, and its bias. If multiclass, each is keyed by class."""
    rows = learner.vocabulary.named()
    names = list(map(learner.vocabulary.name, rows.tolist()))
    columns, bias = learner.served_matrix(rows).T.tolist(), biases(learner).tolist()
    weights = [dict(zip(names, column, strict=True)) for column in columns]
    if not learner.svm.classes.multiclass:
        return weights[0], bias[0]
    return dict(zip(classes, weights, strict=False)), dict(zip(classes, bias, strict=False))


def explain(learner: Learner, data: bytes, start: int) -> tuple[dict[str, float], float]:
    """A packed example's contributions by feature name, and the bias. They sum to its score."""
    batch, x = learner.score_alone(data, start)
    output = int(batch.saved["predicted"][0]) if learner.svm.classes.multiclass else 0
    if output == NO_CLASS:
        return {}, 0.0
    weights = learner.served_matrix(np.append(x["row"], BIAS_ROW))[:, output]
    return _by_name(x, weights[:-1] * x["value"]), float(weights[-1])


def _by_name(x: Records, parts: Floats) -> dict[str, float]:
    """Sum the parts of the terms that have just been scored, by the names of their tokens."""
    alone = x["kind"] < CROSS
    own, products = x["token"][alone], encoder.this_thread.products.items[x["token"][~alone]]
    counts = products["factors"].tolist()
    factors = [each[:n] for each, n in zip(products["tokens"].tolist(), counts, strict=True)]
    scored = np.unique(own).tolist()
    names = _token_names(list(set(scored).union(*factors)))

    named: dict[str, float] = {}
    for token, part in zip(scored, np.bincount(own, parts[alone])[scored].tolist(), strict=True):
        named[names[token]] = named.get(names[token], 0.0) + part
    kinds = x["kind"][~alone].tolist()
    for numbers, kind, part in zip(factors, kinds, parts[~alone].tolist(), strict=True):
        each = [names[number] for number in numbers]
        name = TIMES.join(sorted(each) if kind == GRID else each)
        named[name] = named.get(name, 0.0) + part
    return named


def _token_names(numbers: list[int]) -> dict[int, str]:
    items, letters = tokens.this_thread.tokens[:2]
    keys, starts, lengths = (items[part][numbers] for part in ("key", "start", "length"))
    ends = starts + lengths
    text = letters[: ends.max(initial=0)].tobytes()
    names = map(text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    return dict(zip(numbers, map(readable_name, names, keys.tolist()), strict=True))


def strongest(learner: Learner, n: int, classes: list[str]) -> list[tuple[str, float]]:
    """The n largest weights by size, for display. Multiclass names end in "→ class".

    A number is shown by its weight per standard deviation. Its knots and magnitudes, grids, and
    tenants' own weights are left out.
    """
    vocabulary, found = learner.vocabulary, list[tuple[float, int, int]]()
    end = vocabulary.shared.start or vocabulary.rows
    for start in range(1, end, _CHUNK_ROWS):
        kinds = vocabulary.entries.rows["kind"][start : min(start + _CHUNK_ROWS, end)]
        rows = start + np.flatnonzero((kinds <= STANDARD) | (kinds == CROSS))
        cells, weights = learner.served(rows)
        sizes = np.abs(weights)
        top = np.argpartition(-sizes, 2 * n)[: 2 * n] if 2 * n < len(sizes) else slice(None)
        columns = weights[top], rows[cells.places[top]], cells.outputs[top]
        found += zip(*(column.tolist() for column in columns), strict=True)
    named: dict[str, float] = {}
    for weight, row, output in sorted(found, key=lambda item: (-abs(item[0]), item[1:])):
        if len(named) == n or weight == 0:
            break
        suffix = f" → {classes[output]}" if learner.svm.classes.multiclass else ""
        named.setdefault(vocabulary.name(row) + suffix, weight)
    return list(named.items())


def bias_and_squared_norm(learner: Learner) -> tuple[float, float]:
    """The largest bias, and ‖w‖². Past twice _EXACT_ROWS, the later and rarer rows are sampled."""
    rows, outputs = learner.vocabulary.rows, learner.svm.w.outputs
    weights = learner.served(np.arange(min(rows, _EXACT_ROWS)))[1]
    square = float(np.square(weights[outputs:]).sum())  # The bias's cells come first.
    if (rest := rows - _EXACT_ROWS) > 0:
        sample: Ints = np.arange(_EXACT_ROWS, rows, -(-rest // _EXACT_ROWS))
        square += float(np.square(learner.served(sample)[1]).sum()) * rest / len(sample)
    return float(weights[:outputs].max()), square
