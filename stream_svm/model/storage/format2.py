"""Turns format 2 into format 3. Nothing here follows today's declarations.

Format 2 kept the small values of all the model's parts in two records, `core` and `totals`, and
several arrays shared one list of row numbers.
"""

import numpy as np
from numpy.lib.recfunctions import repack_fields

from stream_svm.compiled.arrays import Records
from stream_svm.model.storage.forms import Image, StoredPage, StoredUpdate
from stream_svm.model.storage.sections import Arrays, Sections, from_sections, to_sections

_PARTS_OF_CORE = {
    "progress": ["step", "clock"],
    "size": ["rows", "first_shared", "shared_rows", "name_chunks"],
    "ensemble": ["mean_square", "weight_sum", "weight_squares", "mistakes", "mixture"],
}
_PARTS_OF_TOTALS = {
    "drift": ["block_errors", "blocks"],
    "flag_totals": ["flagged", "flag_outcomes"],
    "histogram": ["bins", "dropped_bits", "recent_weight", "class_weights", "log_loss"],
}
_ROW_NUMBERS = {
    "added": ("entries", "owners"),
    "spelled": ("names",),
    "measured": ("moments",),
    "stepped": ("squared_gradients",),
    "tallied": ("tenants",),
    "counted": ("bins",),
    "ranked": ("top_scores",),
}
_SIZE = np.dtype([(name, "i8") for name in _PARTS_OF_CORE["size"]])
_CALIBRATION = np.dtype([("curve", "f8", 4), ("covariance", "f8", (4, 4))])
SAVED_PREDICTION = np.dtype(
    [
        ("lead", "f8"),
        ("probability", "f8"),
        ("votes", "i1", (2, 8)),
        ("predicted", "i1"),
        ("flag", "u1"),
    ]
)
_MEMO_HEAD = 5
"""Floats in a memo before its scores: the class, the lead, and three of packed bits."""


def image(old: Image) -> Image:
    arrays, options = _arrays(old.sections), old.model_options()
    _split_core(arrays)
    arrays["size"] = _with_shared_rows(arrays["size"], options.max_features)
    if "totals" in arrays:
        arrays["totals"] = _split(arrays, arrays["totals"], _PARTS_OF_TOTALS)
    _weights_by_cell(arrays, multiclass=options.multiclass or len(options.classes) > 2)
    _share_out_rows(arrays, _ROW_NUMBERS)
    for name in arrays.keys() & {"owners", "tenants"}:
        arrays[name] = arrays[name][:, 0]
    if options.lam is not None:
        for name in "ensemble", "squared_gradients", "squared_gradients_rows":
            arrays.pop(name, None)

    entities, journal = _arrays(old.entities), _arrays(old.journal)
    _share_out_rows(entities, {"rows": ("entities", "numbers")})
    _rename(journal, lessons="examples")
    fields = _arrays(old.fields)
    _share_out_rows(fields, {"changed": ("fields",), "counted": ("tallies",)})
    a, b, c, d = (to_sections(part, copy=False) for part in (arrays, entities, journal, fields))
    return Image(3, old.options | {"legacy_input": True}, old.classes, old.whole, a, b, c, d)


def update(old: StoredUpdate) -> StoredUpdate:
    arrays = _arrays(old.sections)
    _split_core(arrays)
    del arrays["size"]
    _rename(arrays, hits="step_counts", pace="step_sizes", steps="changes")
    values, changes = arrays["values"], arrays["changes"]
    if values.ndim == 3:
        at = _cells_in_use(np.abs(values) + np.abs(changes))
        arrays |= {"values": values[at], "changes": changes[at]}
        arrays |= {"places": at[0].astype("u4"), "outputs": at[1].astype("u1")}
    elif "widths" in arrays:
        widths = arrays.pop("widths")
        arrays["places"] = np.repeat(np.arange(len(widths), dtype="u4"), widths)
    return StoredUpdate(3, old.classes, to_sections(arrays))


def page(old: StoredPage) -> StoredPage:
    """A waiting example began with a memo of `detail` floats, and now has a saved prediction."""
    if old.table != 0 or not old.payloads:
        return StoredPage(3, old.table, old.sections, old.payloads)
    rows, payloads = _arrays(old.sections)["rows"].copy(), []
    heads = b"".join(payload[: 8 * _MEMO_HEAD] for payload in old.payloads)
    saved = _saved_predictions(np.frombuffer(heads, "<f8").reshape(-1, _MEMO_HEAD))
    for prediction, payload in zip(saved, old.payloads, strict=True):
        payloads.append(prediction.tobytes() + payload[8 * _MEMO_HEAD :])
    rows["detail"] -= _MEMO_HEAD
    return StoredPage(3, 0, old.sections | to_sections({"rows": rows}), payloads)


def _saved_predictions(memos: Records) -> Records:
    """Votes took seven bits each, seven to a float. The flag and the probability followed them."""
    saved, bits = np.zeros(len(memos), SAVED_PREDICTION), memos[:, 2:].astype(np.int64)
    saved["predicted"], saved["lead"] = memos[:, 0], memos[:, 1]
    lanes = np.arange(16)
    saved["votes"] = ((bits[:, lanes // 7] >> 7 * (lanes % 7) & 127) - 1).reshape(-1, 2, 8)
    published = bits[:, 2] >> 14
    less_likely = (published >> 3 << 26).view(np.float64)
    saved["flag"] = published & 3
    saved["probability"] = np.where(published >> 2 & 1, 1 - less_likely, less_likely)
    saved["probability"][published == 0] = np.nan  # Format 1 kept none.
    return saved


def _arrays(sections: Sections) -> Arrays:
    return from_sections(sections, dict.fromkeys(sections))


def _rename(arrays: Arrays, **names: str) -> None:
    arrays |= {new: arrays.pop(old) for old, new in names.items() if old in arrays}


def _split(arrays: Arrays, record: Records, parts: dict[str, list[str]]) -> Records:
    """Add each part of a record to `arrays`, and return the fields that are left."""
    left = list(record.dtype.names or ())
    for part, wanted in parts.items():
        if fields := [field for field in wanted if field in left]:
            arrays[part] = repack_fields(record[fields])
            left = [field for field in left if field not in fields]
    rest: Records = repack_fields(record[left])
    return rest


def _split_core(arrays: Arrays) -> None:
    """Format 1's calibration had AdaGrad's sums, which say how sure it is of each number."""
    core = _split(arrays, arrays.pop("core"), _PARTS_OF_CORE)
    squares = core["curve_squared_gradients"][0]
    calibration = arrays["calibration"] = np.zeros(1, _CALIBRATION)
    calibration["curve"] = core["curve"]
    if squares[0] or "curve_covariance" not in (core.dtype.names or ()):
        calibration["covariance"] = np.diag(1 / (1 / 2 + squares))
    else:
        calibration["covariance"] = core["curve_covariance"]


def _with_shared_rows(old: Records, max_features: int) -> Records:
    """Format 1 did not count its shared rows, which came after `--max-features`."""
    size = np.zeros(1, _SIZE)
    for field in old.dtype.names or ():
        size[field] = old[field]
    if not size["first_shared"][0] and size["rows"][0] > max_features:
        size["first_shared"] = size["rows"]
        size["shared_rows"] = np.clip(max_features, 1 << 10, 1 << 16)
        size["rows"] += size["shared_rows"]
    return size


def _weights_by_cell(arrays: Arrays, multiclass: bool) -> None:
    name = "sums" if "sums" in arrays else "weights"
    if name not in arrays:
        arrays.pop("widths", None)
        return
    weights, rows = arrays.pop(name), arrays["stepped"]
    if weights.ndim > (2 if name == "sums" else 3):
        places, outputs = at = _cells_in_use(weights)
        weights, rows = weights[at], rows[places]
        arrays |= {"weights_outputs": outputs.astype("u1")} if multiclass else {}
    elif multiclass:
        rows = np.repeat(rows, arrays.pop("widths"))
        arrays["weights_outputs"] = arrays.pop("outputs")
    arrays |= {"weights": weights, "weights_rows": rows}


def _cells_in_use(table: Records) -> tuple[Records, ...]:
    """For [row, output, ...], in which the earliest models stored every class of every row."""
    return np.nonzero(table.reshape(*table.shape[:2], -1).any(axis=2) | (table.shape[1] == 1))


def _share_out_rows(arrays: Arrays, users: dict[str, tuple[str, ...]]) -> None:
    for numbers, names in users.items():
        if (rows := arrays.pop(numbers, None)) is not None:
            arrays |= {f"{name}_rows": rows for name in names if name in arrays}
