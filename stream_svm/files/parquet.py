"""Parquet rows as standard JSON messages, a batch at a time."""

import re
from collections.abc import Collection, Iterator
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from stream_svm.errors import Fatal
from stream_svm.files.lines import Rows
from stream_svm.files.roles import Message, Request, Roles, assign_roles, encoded, objects
from stream_svm.messages.faults import cause, quote
from stream_svm.messages.time_types import DATE, TIME_OF_DAY, TimeType
from stream_svm.options import Fields, ModelOptions
from stream_svm.spelling import plain_decimal

BATCH_ROWS = 2000
BATCH_VALUES = 500_000
_BUFFER_BYTES = 1024 * 1024
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(path: str, request: Request) -> Iterator[Rows]:
    """A row's number, from 1, stands for its line."""
    try:
        with pq.ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file:
            yield from _read(file, request)
    except (pa.ArrowException, UnicodeError) as error:
        raise Fatal(f"it is not Parquet, or it is damaged: {cause(error)}") from None


def _read(file: Any, request: Request) -> Iterator[Rows]:
    fields, options, notify = request.fields, request.options, request.notify
    paths = [fields.id, fields.label, fields.weight or "", fields.time, *fields.keep]
    paths += [f"{fields.features}.", *(f"{fields.features}.{path}" for path in fields.keep)]
    paths += [at + name for name in options.datetime for at in ("", f"{fields.features}.")]
    schema = file.schema_arrow
    empty = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
    found = list(_columns(empty, paths))
    names = ["" if _PANDAS_INDEX.fullmatch(name) else name for name, _ in found]
    types = [column.type for _, column in found]
    nested = [name for name, kind in zip(names, types, strict=True) if pa.types.is_nested(kind)]
    roles = assign_roles(names, request._replace(options=_outside(options, nested, fields)))
    for i in roles.features:
        if _is_binary(types[i]):
            notify(f"column {quote(names[i])} holds binary data, which is read as categories")
    whole = next((i for i in roles.features if names[i] == fields.features in nested), None)
    timed = {i for i, column in roles.features.items() if column.name in options.datetime}

    # Spark writes INT96 in UTC, and pyarrow reads it as a time with no zone.
    in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}

    number = 1
    for batch in file.iter_batches(_batch_rows(file.metadata), use_threads=False):
        columns = [
            column.cast(pa.timestamp("us", "UTC")) if name in in_utc else column
            for name, column in _columns(batch, paths)
        ]
        numbers = range(number, number := number + len(batch))
        yield Rows(numbers, encoded(_examples(columns, roles, whole, timed, len(batch))), {})


def _batch_rows(metadata: Any) -> int:
    """Fewer rows if they are wide. Counts of values are used, as sizes are those after packing."""
    if not metadata.num_row_groups:
        return BATCH_ROWS
    group = metadata.row_group(0)
    values = sum(group.column(i).num_values for i in range(group.num_columns))
    return int(max(1, min(BATCH_ROWS, BATCH_VALUES * group.num_rows // max(1, values))))


def _columns(batch: Any, paths: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Each column by name. A struct that one of the paths leads into is split into its members."""

    def split(name: str, column: Any) -> Iterator[tuple[str, Any]]:
        is_struct = pa.types.is_struct(column.type) and column.type.names != _SPARK_VECTOR
        if is_struct and any(path.startswith(f"{name}.") for path in paths):
            for member, child in zip(column.type.names, column.flatten(), strict=True):
                yield from split(f"{name}.{member}", child)
        else:
            yield name, column

    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        yield from split(name, column)


def _outside(options: ModelOptions, nested: list[str], fields: Fields) -> ModelOptions:
    """The options without the names that lead into nested columns, which the model resolves."""
    if fields.features in nested:
        return ModelOptions().with_reading_of(options)
    starts = tuple(name.removeprefix(f"{fields.features}.") + "." for name in nested)
    kept = {
        option: tuple(name for name in getattr(options, option) if not name.startswith(starts))
        for option in ("text", "categorical", "per", "numeric", "ignore")
    }
    return replace(options, **kept)


def _examples(
    columns: list[Any], roles: Roles, whole: int | None, timed: set[int], size: int
) -> list[Message]:
    """`whole` is a column, such as a list or a map, that holds all the features.

    The features at the positions `timed` are read as times.
    """
    used = {roles.id, roles.label, *roles.weight, *roles.features, *roles.kept.values()}
    values = {i: [None] * size if i is None else _plain(columns[i]) for i in {None, *used}}
    named = {
        column.name: _times(columns[i]) if i in timed else values[i]
        for i, column in roles.features.items()
    }
    features = objects(named) if whole is None else values[whole]
    weights = values[next(iter(roles.weight), None)]
    times = values[None] if roles.time is None else _times(columns[roles.time])
    kept = objects({n: values[i] for n, i in roles.kept.items()}) if roles.kept else values[None]
    ids, labels = values[roles.id], values[roles.label]
    examples = list(map(Message, ids, features, labels, weights, times, kept))
    for example in examples if whole is None else ():
        is_label = example.label is not None or example.weight == 0
        if is_label and example.id is not None and _is_empty(example.features):
            example.features = None  # A late label.
    return examples


def _is_empty(features: Any) -> bool:
    return all(value is None for value in features.values())


def _times(column: Any) -> list[Any]:
    """Dates and timestamps as ISO 8601, in which one without a zone is a local time."""
    kind = column.type
    if pa.types.is_timestamp(kind):
        time_type = TimeType(kind.unit, "Z" if kind.tz else "")
        return list(map(time_type.spell, column.cast(pa.int64()).to_pylist()))
    if pa.types.is_date(kind) or pa.types.is_time(kind):
        return list(map((DATE if pa.types.is_date(kind) else TIME_OF_DAY).spell, _plain(column)))
    return _plain(column)


def _plain(column: Any) -> list[Any]:
    """The values that the same data would have in JSON. Dates are days, and times milliseconds."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary_decode())
    if kind == pa.uuid():
        return [value and str(value) for value in column.to_pylist()]
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(column.storage)
    if pa.types.is_nested(kind):
        nulls = column.is_null().to_pylist()
        return [None if null else v for null, v in zip(nulls, _nested(column), strict=False)]
    if pa.types.is_date(kind):
        column = column.cast(pa.date32()).cast(pa.int32())
    elif pa.types.is_temporal(kind):
        counts = column.cast(pa.int64() if kind.bit_width == 64 else pa.int32()).to_pylist()
        return [count and count * 1000 // _PER_SECOND[kind.unit] for count in counts]
    elif pa.types.is_decimal(kind):
        return [None if value is None else plain_decimal(value) for value in column.to_pylist()]
    elif _is_binary(kind):
        return [None if value is None else "0x" + value.hex() for value in column.to_pylist()]
    values: list[Any] = column.to_pylist()
    return values


def _nested(column: Any) -> Iterator[Any]:
    kind = column.type
    if pa.types.is_struct(kind):
        rows = objects(dict(zip(kind.names, map(_plain, column.flatten()), strict=True)))
        return map(_spark_vector, rows) if kind.names == _SPARK_VECTOR else rows
    if pa.types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        maps = _nested(column.cast(pairs))
        return ({str(k): v for k, v in map(dict.values, items)} for items in maps)
    items = _plain(column.flatten())
    ends = accumulate(pc.list_value_length(column).fill_null(0).to_pylist(), initial=0)
    return (items[start:end] for start, end in pairwise(ends))


def _spark_vector(vector: dict[str, Any]) -> Any:
    """Dense, or sparse with its indices. Either way, a feature's name is its index."""
    if vector["indices"] is None:
        return vector["values"]
    return dict(zip(map(str, vector["indices"]), vector["values"] or (), strict=False))


def _is_binary(kind: Any) -> bool:
    checks = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(check(kind) for check in checks) or kind == pa.binary_view()
