"""Between the forms that Python's libraries hold data in, and plain lists, dicts and scalars.

pandas and SciPy are never imported here: their objects are known by what they can do.
"""

import sys
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise
from operator import ne
from typing import Any

import numpy as np
from river.utils import dataframe

from stream_svm.compiled.arrays import Floats
from stream_svm.limits import MAX_NESTING
from stream_svm.options import ModelOptions
from stream_svm.spelling import plain_decimal

Label = bool | int | float | str

_SCALARS = frozenset({bool, int, float, str, type(None)})
_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)
_TEMPORAL = (date, datetime, time, timedelta, np.datetime64, np.timedelta64)
"""A model with `legacy_input` reads these as MessagePack has them, which is mostly as text."""


def plain_label(label: object) -> Label:
    if not isinstance(plain := _plain_scalar(label), Label):
        raise ValueError(f"a label must be a boolean, a number or a string, not {label!r}")
    return plain


def plain_features(x: Any, options: ModelOptions) -> object:
    """One example. Any hashable value may name a feature: river's n-grams are tuples."""
    if x is None:
        raise ValueError("the features must be a dict or a list, not None")
    if _is_sparse_matrix(x):
        if x.ndim == 2 and x.shape[0] != 1:
            raise ValueError(f"one example is one row of a sparse matrix, not {x.shape[0]}")
        return _matrix_rows(x.reshape(1, -1))[0]
    if hasattr(x, "items"):
        x = {name if type(name) is str else str(name): value for name, value in x.items()}
    return _plain(x, (), options)


def _plain(value: Any, path: tuple[object, ...], options: ModelOptions) -> Any:
    """A value as Parquet would give it. What is nested too deep is refused later."""
    if type(value) in _SCALARS or isinstance(value, np.floating | float):
        return _item(value) if value == value else None
    if isinstance(value, np.ndarray) and value.dtype.char in "OMmg":
        value = list(value) if value.ndim else value[()]
    if len(path) > MAX_NESTING:
        return value
    if isinstance(value, dict):
        if _are_plain(value.values()):
            return value
        return {name: _plain(item, (*path, name), options) for name, item in value.items()}
    if isinstance(value, list | tuple):
        if _are_plain(value):
            return value
        return [_plain(item, (*path, i), options) for i, item in enumerate(value)]
    if isinstance(value, _TEMPORAL) and value == value:
        is_time = ".".join(map(str, path)) in (options.time_field, *options.datetime)
        if is_time or (options.legacy_input and type(value) in _TEMPORAL):  # Not pandas' own.
            return value
    return _plain_scalar(value)


def _plain_scalar(value: Any) -> Any:
    """What numpy, pandas and Arrow call missing is None. Dates are days, and times milliseconds."""
    if type(value) in _SCALARS:
        return value
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        value = value.astype(value.dtype.str[:3] + "[us]")  # Nanoseconds would give a bare count.
    value = _item(value)
    if isinstance(value, Decimal):
        return plain_decimal(value)
    if isinstance(value, bytes):
        return "0x" + value.hex()
    if kind == "Interval":
        return {"left": _plain_scalar(value.left), "right": _plain_scalar(value.right)}
    return value.ordinal if kind == "Period" else _as_count(value)


def _item(value: Any) -> Any:
    """The Python value of a scalar from numpy or Arrow."""
    if isinstance(value, np.generic):
        return float(value) if isinstance(value, np.floating) else value.item()
    return value.as_py() if hasattr(value, "as_py") else value


def _as_count(value: Any) -> Any:
    if isinstance(value, datetime):
        return (value - _EPOCH.replace(tzinfo=value.tzinfo and UTC)) // _MILLISECOND
    if isinstance(value, date):
        return (value - _EPOCH.date()).days
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value, None) - _EPOCH
    return value // _MILLISECOND if isinstance(value, timedelta) else value


def _are_plain(values: Collection[object]) -> bool:
    """Whether all are scalars, and none is NaN, which alone differs from itself."""
    return _SCALARS.issuperset(map(type, values)) and not any(map(ne, values, values))


def rows_of(X: Any, options: ModelOptions) -> list[Any]:
    """A batch's examples. A frame's gaps and a sparse table's zeros are left out."""
    if _is_sparse_matrix(X):
        return _matrix_rows(X)
    if not _is_frame(X):
        return list(X.tolist() if isinstance(X, np.ndarray) else X)
    rows: list[dict[str, object]] = [{} for _ in range(len(X))]
    if hasattr(X, "iloc") and any(hasattr(dtype, "fill_value") for dtype in X.dtypes):
        X = _take_sparse_columns(X, rows)
    for column in _frame(X).iter_columns():
        name = str(column.name)
        if name.startswith("__index_level_") and not options.legacy_input:  # From pandas, in Arrow.
            continue
        cells = column.to_list() if options.legacy_input else _cells_of(column)
        for row, value, missing in zip(rows, cells, column.is_null().to_list(), strict=True):
            if not missing:
                row[name] = value
    return rows


def _cells_of(column: Any) -> Any:
    """Left alone, Arrow gives a map as a list of pairs."""
    native = column.to_native()
    if "map<" in str(getattr(native, "type" if hasattr(native, "chunks") else "dtype", "")):
        return column.to_arrow().to_pylist(maps_as_pydicts="lossy")
    return column.to_list()


def _frame(X: Any) -> Any:
    is_batch = type(X).__name__ == "RecordBatch"
    return dataframe.into_frame(sys.modules["pyarrow"].table(X) if is_batch else X)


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
        return list(map(_plain_scalar, values))
    if shape[1] != 1:
        raise ValueError(f"the {name} must be one column, not {shape[1]}")
    if _is_frame(table):
        return column_of(next(_frame(table).iter_columns()).to_list(), name)
    return list(np.asarray(table)[:, 0])


def column_like(X: Any, values: list[Any]) -> Any:
    """A series with the index of X, if that is a frame."""
    if not _is_frame(X):
        return values
    return dataframe.to_native_series(values, name=None, like=_frame(X))


def table_like(X: Any, table: Floats, columns: Sequence[Label]) -> Any:
    """A frame with the index of X, if that is a frame, and otherwise a dict for each row."""
    if not _is_frame(X):
        return [dict(zip(columns, row, strict=True)) for row in table.tolist()]
    return dataframe.to_native_frame(table, like=_frame(X), columns=columns)


def _is_frame(X: object) -> bool:
    return hasattr(X, "columns")


def _is_sparse_matrix(X: object) -> bool:
    return hasattr(type(X), "tocsr")
