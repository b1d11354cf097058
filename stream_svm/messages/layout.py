"""Where a stream's messages hold things, as dotted paths."""

from typing import Any

from msgspec.structs import replace

from stream_svm.errors import shell_word
from stream_svm.messages.faults import quote
from stream_svm.messages.parts import PARTS
from stream_svm.options import Fields, ModelOptions

Record = dict[str, Any]

_DELETED = "__deleted"
"""The field that Debezium's ExtractNewRecordState adds to a flattened row."""


class Layout:
    """What `Fields` asks of each record. The paths tell which envelopes to expect."""

    def __init__(self, fields: Fields, options: ModelOptions) -> None:
        self.weight = weight = fields.weight_path(options, flat=fields.features == ".")
        fields = replace(fields, weight=weight)
        self.features = fields.features
        withdrawals = fields.label_weight == 0
        unused = {"time": not fields.time, "label": withdrawals, "weight": withdrawals}
        self.parts = [(p, getattr(fields, p.name)) for p in PARTS if not unused.get(p.name)]
        self.kept = {name: fields.kept_under + name for name in fields.keep}
        among = [path for _, path in self.parts if is_among(path, self.features)]
        name = weight.removeprefix(f"{self.features}.") if weight in among else ""
        stays, self.notice = weight_as_feature(name, options)
        self.taken = [path for path in among if not (stays and path == weight)]
        """The paths that lead among the features, and whose values are not features."""
        prefixes = ["" if self.features == "." else self.features + "."] if self.taken else []
        self.deleted = [at + _DELETED for at in (prefixes if self.features else ["", "payload."])]
        """Where a flattened row may say that it was deleted."""
        roots = [self.features] if self.features else [path for _, path in self.parts]
        self.connect = any(root.partition(".")[0] == "payload" for root in roots)
        self.debezium = "after" in self.features.split(".")[:2]
        self.may_be_table = bool(self.features and (self.taken or self.connect or self.debezium))
        """Whether the features may be the columns of a database's row."""
        paths = [f"{self.features}.", *(path for _, path in self.parts)]
        holders = {path[:end] for path in paths for end, mark in enumerate(path) if mark == "."}
        self.holders = sorted(holders - {"", "."})
        """The paths of the objects that the features and the parts are in, outermost first."""
        self.time = fields.time
        self.datetimes = [f"{self.features}.{name}".lstrip(".") for name in options.datetime]


def weight_as_feature(name: str, options: ModelOptions) -> tuple[bool, str]:
    """Whether the feature that holds the weight stays a feature, and if not, what to say of it."""
    if options.legacy_input or name in ("", "weight") or name in options.numeric:
        return name in options.numeric and not options.legacy_input, ""
    return False, (
        f"{quote(name)} is each example's weight, so it is not a feature; "
        f"--numeric {shell_word(name)} makes it both"
    )


def is_among(path: str, holder: str) -> bool:
    """Whether a path leads into the object at another."""
    return holder == "." or (holder != "" and path.startswith(holder + "."))


def locate(record: object, path: str) -> tuple[Record, str] | None:
    """The object that holds a dotted path's value, and its key there.

    A key may itself contain dots. The longest one that leads to a value wins.
    """
    if type(record) is not dict:
        return None
    if path in record:
        return record, path
    dot = len(path)
    while (dot := path.rfind(".", 0, dot)) >= 0:
        if place := locate(record.get(path[:dot]), path[dot + 1 :]):
            return place
    return None


def lookup(record: Record, path: str) -> Any:
    if "." not in path:
        return record.get(path)
    if path == ".":
        return record
    place = locate(record, path)
    return place[0][place[1]] if place else None


def remove(record: Record, path: str, holder: str) -> None:
    """Takes a value out of the object at `holder`, with any objects that held nothing else."""
    if "." not in path:
        record.pop(path, None)
        return
    while place := locate(record, path):
        del place[0][place[1]]
    while (path := path.rpartition(".")[0]) and is_among(path, holder):
        if (place := locate(record, path)) and place[0][place[1]] == {}:
            del place[0][place[1]]
