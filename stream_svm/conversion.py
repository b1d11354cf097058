"""Between the forms that Python's libraries hold data in, and plain lists, dicts and scalars.

pandas and SciPy are never imported here: their objects are known by what they can do.
"""

import sys
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import isnan
from operator import ne
from typing import Any

import numpy as np
from river.utils import dataframe

from stream_svm.compiled.arrays import Floats
from stream_svm.limits import MAX_NESTING

Label = bool | int | float | str

_SCALARS = frozenset({bool, int, float, str, type(None)})


def plain_label(label: object) -> Label:
    if isinstance(label, np.generic):
        label = label.item()
    if not isinstance(label, Label):
        raise ValueError(f"a label must be a boolean, a number or a string, not {label!r}")
    return label


def plain_features(x: Any) -> object:
    """One example. Any hashable value may name a feature: river's n-grams are tuples."""
    if x is None:
        raise ValueError("the features must be a dict or a list, not None")
    if _is_sparse_matrix(x):
        if x.ndim == 2 and x.shape[0] != 1:
            raise ValueError(f"one example is one row of a sparse matrix, not {x.shape[0]}")
        return _matrix_rows(x.reshape(1, -1))[0]
    if hasattr(x, "items"):
        x = {name if type(name) is str else str(name): value for name, value in x.items()}
    return _with_none_for_missing(x)


def _with_none_for_missing(value: Any, depth: int = 0) -> Any:
    """NaN and pandas' NA and NaT become None. What is nested too deep is refused later."""
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and isnan(value)):
        return None
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if depth <= MAX_NESTING:
        if isinstance(value, dict) and not _are_plain(value.values()):
            return {name: _with_none_for_missing(item, depth + 1) for name, item in value.items()}
        if isinstance(value, list | tuple) and not _are_plain(value):
            return [_with_none_for_missing(item, depth + 1) for item in value]
    return value


def _are_plain(values: Iterable[object]) -> bool:
    """Whether all are scalars, and none is NaN, which alone differs from itself."""
    return _SCALARS.issuperset(map(type, values)) and not any(map(ne, values, values))


def rows_of(X: Any) -> list[Any]:
    """A batch's examples. A frame's gaps and a sparse table's zeros are left out."""
    if _is_sparse_matrix(X):
        return _matrix_rows(X)
    if not _is_frame(X):
        return list(X.tolist() if isinstance(X, np.ndarray) else X)
    rows: list[dict[str, object]] = [{} for _ in range(len(X))]
    if hasattr(X, "iloc") and any(hasattr(dtype, "fill_value") for dtype in X.dtypes):
        X = _take_sparse_columns(X, rows)
    for column in dataframe.into_frame(X).iter_columns():
        name, cells = str(column.name), column.to_list()
        for row, value, missing in zip(rows, cells, column.is_null().to_list(), strict=True):
            if not missing:
                row[name] = value
    return rows


def _take_sparse_columns(frame: Any, rows: list[dict[str, object]]) -> Any:
    """Add to `rows` what a pandas frame's sparse columns store, and return its other columns."""
    pandas, others = sys.modules["pandas"], []
    # `items` would make a Series of every column, which takes longer than learning the rows.
    for i, (name, array) in enumerate(zip(frame.columns, frame._iter_column_arrays(), strict=True)):
        sparse = isinstance(array, pandas.arrays.SparseArray)
        if sparse and (pandas.isna(array.fill_value) or array.fill_value == 0):
            name, places = str(name), array.sp_index.indices.tolist()
            for place, value in zip(places, array.sp_values.tolist(), strict=True):
                rows[place][name] = value
        else:
            others.append(i)
    return frame.iloc[:, others]


def _matrix_rows(matrix: Any) -> list[dict[str, object]]:
    """Columns are named 0, 1, 2 and so on, as those of an array are."""
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    cells = list(zip(map(str, matrix.indices.tolist()), matrix.data.tolist(), strict=True))
    return [dict(cells[start:end]) for start, end in pairwise(matrix.indptr.tolist())]


def column_of(values: Iterable[Any], name: str) -> list[Any]:
    """A batch's labels or weights, which may be a table of one column."""
    table: Any = values
    shape: tuple[int, ...] = getattr(table, "shape", ())
    if len(shape) != 2:
        return list(values)
    if shape[1] != 1:
        raise ValueError(f"the {name} must be one column, not {shape[1]}")
    if _is_frame(table):
        return next(dataframe.into_frame(table).iter_columns()).to_list()
    return list(np.asarray(table)[:, 0])


def column_like(X: Any, values: list[Any]) -> Any:
    """A series with the index of X, if that is a frame."""
    if not _is_frame(X):
        return values
    return dataframe.to_native_series(values, name=None, like=dataframe.into_frame(X))


def table_like(X: Any, table: Floats, columns: Sequence[Label]) -> Any:
    """A frame with the index of X, if that is a frame, and otherwise a dict for each row."""
    if not _is_frame(X):
        return [dict(zip(columns, row, strict=True)) for row in table.tolist()]
    return dataframe.to_native_frame(table, like=dataframe.into_frame(X), columns=columns)


def _is_frame(X: object) -> bool:
    return hasattr(X, "columns")


def _is_sparse_matrix(X: object) -> bool:
    return hasattr(type(X), "tocsr")
