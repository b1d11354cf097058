"""Gives each of a table's columns its part in an example, and makes standard messages of them."""

import re
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, Literal, NamedTuple

import msgspec

from stream_svm.errors import Fatal
from stream_svm.files.columns import CodeColumn, Column, ColumnKind, Notify, WeightColumn
from stream_svm.messages.faults import quote
from stream_svm.messages.layout import weight_as_feature
from stream_svm.options import Fields, ModelOptions
from stream_svm.spelling import canonical

Unlabelled = Literal["refuse", "warn", "accept", "expect"]
"""What to do with a table that has no column of labels. Only "expect" also passes over a column
that `--label-field` names, for when that is in a file of labels."""

_NAMES_SHOWN = 12
_PANDAS_NO_NAME = re.compile(r"Unnamed: [0-9]+(?:\.[0-9]+)*")
"""What pandas calls an index column after saving it, reading it and saving it again."""


class NoSuchColumn(Fatal):
    """An option names a column that the table does not have."""


class Request(NamedTuple):
    """What a command asks of a table."""

    fields: Fields
    options: ModelOptions
    unlabelled: Unlabelled
    notify: Notify


class Roles(NamedTuple):
    """Which column holds each part of an example, by its position in a row."""

    id: int | None
    label: int | None
    time: int | None
    weight: dict[int, WeightColumn]
    """Empty, or one column."""
    features: dict[int, Column]
    kept: dict[str, int]
    """By the name given to --keep."""


class Message(msgspec.Struct, omit_defaults=True, gc=False):
    """A standard message."""

    id: Any = None
    features: Any = None
    label: Any = None
    weight: Any = None
    time: Any = None
    kept: dict[str, Any] | None = None


def standard_fields(fields: Fields) -> Fields:
    """How to decode the messages made from a table that has these fields."""
    return Fields(
        features="features" if fields.features else "",
        time="time" if fields.time else "",
        timezone=fields.timezone,
        keep=fields.keep,
        kept_under="kept.",
        label_value=fields.label_value,
        label_weight=fields.label_weight,
        columns=fields,
    )


def objects(columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """One object for each row. With no columns, they are empty and never end."""
    rows = zip(*columns.values(), strict=True) if columns else repeat(())
    return map(dict, map(zip, repeat(list(columns)), rows))


def encoded(examples: list[Message]) -> list[bytes]:
    return msgspec.json.Encoder().encode_lines(examples).splitlines()


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", canonical(name).removeprefix("# ").casefold())


def assign_roles(names: list[str], request: Request) -> Roles:
    fields, notify, columns = request.fields, request.notify, dict(enumerate(names))
    if not fields.features:
        return _label_roles(columns, request)
    prefix = fields.features + "."
    flat = fields.features not in names and not any(name.startswith(prefix) for name in names)
    weight_name = fields.weight_path(request.options, flat)
    elsewhere = request.unlabelled == "expect" and _find(columns, fields.label) is None
    label_name = "" if elsewhere else fields.label
    parts = {"id": fields.id, "label": label_name, "weight": weight_name, "time": fields.time}
    id_, label, weight, time = (_find_part(columns, *part) for part in parts.items())
    if label is None and fields.label:
        _lacks_labels(columns, request)
    rest = {i: name for i, name in columns.items() if i not in (id_, label, time)}
    for i in [i for i, name in rest.items() if not name or _PANDAS_NO_NAME.fullmatch(name)]:
        notify(f"column {i + 1} has no name, so it is ignored")
        del rest[i]
    nested = {i: name.removeprefix(prefix) for i, name in rest.items() if name.startswith(prefix)}
    features = _feature_columns(_without_weight(nested or rest, weight, request), request)
    if not features and (id_ is None or (label is None and weight is None)):
        raise Fatal("it has no columns for features")
    weights = _weight_column(columns, weight, notify)
    return Roles(id_, label, time, weights, features, _kept_columns(columns, request))


def _lacks_labels(columns: dict[int, str], request: Request) -> None:
    missing = _no_such(request.fields.label, columns)
    if request.unlabelled == "refuse":
        raise NoSuchColumn(
            f"{missing}; name the labels' column with --label-field, or their file with "
            "--label-input, or pass --label-field '' to score without learning"
        )
    if request.unlabelled == "warn":
        request.notify(f"{missing}; if the rows have labels, name their column with --label-field")


def _label_roles(columns: dict[int, str], request: Request) -> Roles:
    """For a table of labels only, whose other columns are not read."""
    fields = request.fields

    def find(name: str, options: str) -> int:
        if (position := _find(columns, name)) is None:
            raise NoSuchColumn(f"{_no_such(name, columns)}; set {options}")
        return position

    id_ = find(fields.id, "--label-id-field")
    time = find(fields.time, "--label-time-field") if fields.time else None
    weight = _find(columns, fields.weight_path(request.options, flat=False))
    label = _find(columns, fields.label)
    if fields.label_value is None and fields.label_weight != 0 and weight is None:
        label = find(fields.label, "--label-field, or --label-value")
    return Roles(id_, label, time, _weight_column(columns, weight, request.notify), {}, {})


def _weight_column(
    columns: dict[int, str], i: int | None, notify: Notify
) -> dict[int, WeightColumn]:
    return {} if i is None else {i: WeightColumn(columns[i], notify, ColumnKind.NUMBER)}


def _without_weight(names: dict[int, str], weight: int | None, request: Request) -> dict[int, str]:
    """The columns that are features, given the one that holds the weight."""
    if weight is None or weight not in names:
        return names
    declared = (name for name in request.options.numeric if folded(name) == folded(names[weight]))
    stays, notice = weight_as_feature(next(declared, names[weight]), request.options)
    if notice and request.fields.weight not in (None, "weight"):
        request.notify(notice)
    return {i: name for i, name in names.items() if stays or i != weight}


def _kept_columns(columns: dict[int, str], request: Request) -> dict[str, int]:
    """A feature's column is also found by the path that it has in a standard message."""
    kept, fields = {}, request.fields
    for path in fields.keep:
        found = [_find(columns, name) for name in (path, path.removeprefix(fields.features + "."))]
        if positions := [position for position in found if position is not None]:
            kept[path] = positions[0]
        else:
            request.notify(f"--keep gives only null: {_no_such(path, columns)}")
    return kept


def _feature_columns(names: dict[int, str], request: Request) -> dict[int, Column]:
    """A column takes the spelling of the option that names it, or else that of a stored model."""
    options, known, notify = request.options, request.options.known_fields(), request.notify
    taken = set(names.values())
    spellings = {folded(field): field for field in known if field not in taken}
    columns = {}
    for i, name in names.items():
        field = name if name in known else spellings.pop(folded(name), name)
        columns[i] = Column(field, notify, known=known.get(field, ""))
    codes = Column if options.legacy_input else CodeColumn
    makers: dict[str, Callable[[str], Column] | None] = {
        "entity": lambda name: Column(name, notify),
        "datetime": lambda name: Column(name, notify, ColumnKind.STRING),
        "text": lambda name: Column(name, notify, ColumnKind.STRING),
        "categorical": lambda name: codes(name, notify, ColumnKind.STRING),
        "per": lambda name: codes(name, notify, ColumnKind.STRING),
        "numeric": lambda name: Column(name, notify, ColumnKind.NUMBER),
        "ignore": None,
    }
    still_read = {request.fields.time, *options.entity}
    for option, make in makers.items():
        for name in (name for name in getattr(options, option) if make or name not in still_read):
            found = {i: old for i, old in names.items() if old.startswith(name + ".")}
            if (position := _find(names, name)) is not None:
                found[position] = name
            # The model's own advice covers an unknown --entity or --datetime field.
            if not found and option not in ("entity", "datetime"):
                notify(f"--{option} names no feature: {_no_such(name, names)}")
            for i, spelling in found.items():
                if make:
                    columns[i] = make(spelling)
                else:
                    columns.pop(i, None)
    return columns


def _find_part(columns: dict[int, str], part: str, name: str) -> int | None:
    """The column of the id, label, weight or time. Only one with its default name may be absent."""
    position = _find(columns, name)
    if position is None and name and (name != part or part == "time"):
        raise NoSuchColumn(f"--{part}-field: {_no_such(name, columns)}")
    return position


def _find(names: dict[int, str], wanted: str) -> int | None:
    """The column of that name, or else the only one that differs just in case and spacing."""
    if not wanted:
        return None
    found = [i for i, name in names.items() if name == wanted]
    found = found or [i for i, name in names.items() if folded(name) == folded(wanted)]
    if len(found) > 1:
        both = " and ".join(quote(names[i]) for i in found[:2])
        raise Fatal(f"{quote(wanted)} could mean either of the columns {both}")
    return found[0] if found else None


def _no_such(name: str, columns: dict[int, str]) -> str:
    names = list(columns.values())
    shown = ", ".join(map(quote, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    return f"no column is named {quote(name)} (there are {shown})"
