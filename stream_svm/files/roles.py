"""Gives each of a table's columns its part in an example."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from stream_svm.errors import Fatal
from stream_svm.files.columns import Column, ColumnKind, Notify, WeightColumn
from stream_svm.messages.faults import quote
from stream_svm.options import Fields, ModelOptions

_NAMES_SHOWN = 12
_PANDAS_NO_NAME = re.compile(r"Unnamed: [0-9]+(?:\.[0-9]+)*")
"""What pandas calls an index column after saving it, reading it and saving it again."""


class NoSuchColumn(Fatal):
    """An option names a column that the table does not have."""


class Roles(NamedTuple):
    """Positions in a row."""

    id: int | None
    label: int | None
    time: int | None
    weight: dict[int, WeightColumn]
    """Empty, or one column."""
    features: dict[int, Column]
    kept: dict[str, int]
    """By the name given to --keep."""


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().removeprefix("# ").casefold())


def assign_roles(
    names: list[str], fields: Fields, options: ModelOptions, notify: Notify, needs_label: bool
) -> Roles:
    if not fields.features:
        return _label_roles(names, fields, notify)
    parts = [_find_part(names, fields, part) for part in ("id", "label", "weight", "time")]
    id_, label, weight, time = parts
    if label is None and fields.label:
        problem = f"{_no_such(fields.label, names)}; name the labels' column with --label-field"
        if needs_label:
            others = ", or their file with --label-input, or pass --label-field '' to score"
            raise NoSuchColumn(problem + others + " without learning")
        notify(problem + ", or nothing will be learned")
    if weight is not None and fields.weight == Fields().weight:
        notify(
            f"column {quote(names[weight])} is read as each example's weight; "
            "if it is a feature, pass --weight-field ''"
        )
    rest = {i: name for i, name in enumerate(names) if i not in parts}
    for i in [i for i, name in rest.items() if not name or _PANDAS_NO_NAME.fullmatch(name)]:
        notify(f"column {i + 1} has no name, so it is ignored")
        del rest[i]
    prefix = fields.features + "."
    nested = {i: name.removeprefix(prefix) for i, name in rest.items() if name.startswith(prefix)}
    weights = (
        {} if weight is None else {weight: WeightColumn(names[weight], notify, ColumnKind.NUMBER)}
    )
    options = replace(options, ignore=tuple(name for name in options.ignore if name != fields.time))
    features = _feature_columns(nested or rest, options, notify)
    if not features and (id_ is None or label is None):
        raise Fatal("it has no columns for features")
    return Roles(id_, label, time, weights, features, _kept_columns(names, fields, notify))


def _label_roles(names: list[str], fields: Fields, notify: Notify) -> Roles:
    """For a table of labels only, whose other columns are not read."""

    def find(name: str, options: str) -> int:
        if (position := _find(dict(enumerate(names)), name)) is None:
            raise NoSuchColumn(f"{_no_such(name, names)}; set {options}")
        return position

    id_ = find(fields.id, "--label-id-field")
    time = find(fields.time, "--label-time-field") if fields.time else None
    weight = _find(dict(enumerate(names)), fields.weight) if fields.weight else None
    label = _find(dict(enumerate(names)), fields.label) if fields.label else None
    if fields.label_value is None and fields.label_weight != 0 and weight is None:
        label = find(fields.label, "--label-field, or --label-value")
    weights = (
        {} if weight is None else {weight: WeightColumn(names[weight], notify, ColumnKind.NUMBER)}
    )
    return Roles(id_, label, time, weights, {}, {})


def _kept_columns(names: list[str], fields: Fields, notify: Notify) -> dict[str, int]:
    """A feature's column is also found by the path that it has in a standard message."""
    kept, columns = {}, dict(enumerate(names))
    for path in fields.keep:
        found = [_find(columns, name) for name in (path, path.removeprefix(fields.features + "."))]
        if positions := [position for position in found if position is not None]:
            kept[path] = positions[0]
        else:
            notify(f"--keep gives only null: {_no_such(path, names)}")
    return kept


def _feature_columns(
    names: dict[int, str], options: ModelOptions, notify: Notify
) -> dict[int, Column]:
    """A declared column takes the option's spelling, by which the model knows it."""
    columns = {i: Column(name, notify) for i, name in names.items()}
    kinds = {
        "text": ColumnKind.STRING,
        "categorical": ColumnKind.STRING,
        "per": ColumnKind.STRING,
        "numeric": ColumnKind.NUMBER,
        "ignore": None,
    }
    for option, kind in kinds.items():
        for name in getattr(options, option):
            found = {i: old for i, old in names.items() if old.startswith(name + ".")}
            if (i := _find(names, name)) is not None:
                found[i] = name
            if not found:
                notify(f"--{option} names no feature: {_no_such(name, list(names.values()))}")
            for i, spelling in found.items():
                if kind:
                    columns[i] = Column(spelling, notify, kind)
                else:
                    columns.pop(i, None)
    return columns


def _find_part(names: list[str], fields: Fields, part: str) -> int | None:
    name = getattr(fields, part)
    position = _find(dict(enumerate(names)), name) if name else None
    if position is None and name not in ("", getattr(Fields(), part)):
        raise NoSuchColumn(f"--{part}-field: {_no_such(name, names)}")
    return position


def _find(names: dict[int, str], wanted: str) -> int | None:
    """The column of that name, or else the only one that differs just in case and spacing."""
    found = [i for i, name in names.items() if name == wanted]
    found = found or [i for i, name in names.items() if folded(name) == folded(wanted)]
    if len(found) > 1:
        both = " and ".join(quote(names[i]) for i in found[:2])
        raise Fatal(f"{quote(wanted)} could mean either of the columns {both}")
    return found[0] if found else None


def _no_such(name: str, names: list[str]) -> str:
    shown = ", ".join(map(quote, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    return f"no column is named {quote(name)} (there are {shown})"
