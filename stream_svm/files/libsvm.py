"""LIBSVM text: a label, then `index:value` pairs. The index is the feature's name."""

import re

import msgspec

from stream_svm.errors import BadUsage, Reason
from stream_svm.files.lines import Rows
from stream_svm.messages.faults import Unusable, quote
from stream_svm.options import Fields

_NUMBER = r"[+-]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?+[0-9]++)?+|[+-]?(?i:nan|inf)"
_PAIR = re.compile(rf"[0-9]++:(?:{_NUMBER})")
_PAIRS = re.compile(rf"(?:{_PAIR.pattern}(?:\s++|\Z))*+")
_START = re.compile(r"\s*(?:([^\s:]++)(?:\s+|\Z))?(?:qid:[0-9]+(?:\s+|\Z))?")
LOOKS_LIKE = re.compile(rb"\s*(?:[^\s:,;]+\s+)?(?:qid:\d+\s+)?(?:\d+:[-+.\w]+(?:\s+|\Z))++(?:#|\Z)")


def check_fields(fields: Fields) -> None:
    if not fields.features:
        raise BadUsage("LIBSVM rows have no id, so they cannot be a --label-input")
    if fields.time:
        raise BadUsage("LIBSVM rows have no time; leave out --time-field")


def convert(rows: Rows) -> Rows:
    lines, values, faults = [], [], rows.faults
    for number, line in zip(rows.lines, rows.values, strict=True):
        if text := line.partition(b"#")[0].decode(errors="replace").strip():
            try:
                values.append(msgspec.json.encode(_example(text)))
                lines.append(number)
            except Unusable as unusable:
                faults[number] = unusable.fault
    return Rows(lines, values, faults)


def _example(text: str) -> dict[str, object]:
    start = _START.match(text)
    assert start, "every part of the pattern is optional"
    pairs = text[start.end() :]
    if not _PAIRS.fullmatch(pairs):
        wrong = next(pair for pair in pairs.split() if not _PAIR.fullmatch(pair))
        raise Unusable(Reason.MALFORMED, f"{quote(wrong)} is not LIBSVM's index:number")
    parts = pairs.replace(":", " ").split()
    features = dict(zip(parts[::2], map(float, parts[1::2]), strict=True))
    if 2 * len(features) < len(parts):
        raise Unusable(Reason.MALFORMED, "an index appears twice")
    return {"features": features, "label": start[1]}
