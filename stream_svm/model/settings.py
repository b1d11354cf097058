"""Checks a model's options, and turns them into the record that the kernel reads."""

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.errors import BadUsage
from stream_svm.features.tokens import MAX_NAME_BYTES, hash_name
from stream_svm.model.classes import BALANCED, Classes
from stream_svm.model.learners.interface import learner_for
from stream_svm.model.storage.room import OWNER_BYTES, ROW_BYTES
from stream_svm.model.storage.state import MOST_CROSSED_FIELDS, MOST_CROSSES, SETTINGS
from stream_svm.options import DEFAULT_MAX_FEATURES, ModelOptions

MOST_FEATURES = 100_000_000
MOST_BYTES = 320_000_000
"""The bound on a model. A `--max-features` above the default raises it in proportion."""
_NAMING_SHARE, _NAMING_SHARE_WITH_TENANTS = 3 / 4, 1 / 3
"""Of the bound. The rest is kept for more classes' weights, and for tenants'."""
_FEWEST_SHARED_ROWS = 1 << 10
_MOST_SHARED_ROWS = 1 << 16
_LOWEST_FLAG_RATE = 1e-6


def settings_for(options: ModelOptions, classes: Classes) -> Records:
    if options.lam is not None and not 1e-30 <= options.lam <= 1e30:
        raise BadUsage(f"--lambda must be a positive number, 1e-30 to 1e30, not {options.lam}")
    if not 1 <= options.max_features <= MOST_FEATURES:
        raise BadUsage(f"--max-features must be 1 to {MOST_FEATURES:,}, not {options.max_features}")
    _check_flags(options, classes)
    settings = np.zeros(1, SETTINGS)
    settings["lam"] = options.lam or 0.0
    settings["raw_terms"] = learner_for(settings).RAW_TERMS
    settings["multiclass"] = classes.multiclass
    settings["declared"] = classes.declared
    settings["balanced"] = options.class_weight == BALANCED
    settings["class_weights"] = classes.weights(options.class_weight)
    settings["outputs"] = max(len(classes.names), 1) if classes.multiclass else 1
    _set_bounds(settings, options)
    _set_products(settings, options)
    settings["flagging"] = options.flagging
    settings["threshold"] = options.threshold or 0.0
    settings["flag_rate"] = options.flag_rate or 0.0
    return settings


def _set_bounds(settings: Records, options: ModelOptions) -> None:
    most = MOST_BYTES * max(options.max_features, DEFAULT_MAX_FEATURES) // DEFAULT_MAX_FEATURES
    settings["named_rows"] = 1 + options.max_features
    settings["shared_rows"] = np.clip(options.max_features, _FEWEST_SHARED_ROWS, _MOST_SHARED_ROWS)
    settings["row_bytes"] = ROW_BYTES + OWNER_BYTES * bool(options.per)
    settings["most_bytes"] = most
    settings["naming_bytes"] = most * (_NAMING_SHARE_WITH_TENANTS if options.per else _NAMING_SHARE)


def _set_products(settings: Records, options: ModelOptions) -> None:
    if options.interactions and options.lam is not None:
        raise BadUsage(
            "--interactions needs the scaled numbers of the self-tuning learner, so it cannot go "
            "with --lambda or --C. --cross can."
        )
    if len(options.per) > 1:
        raise BadUsage(f"--per takes one field, not {len(options.per)}")
    crosses = sorted({_crossed_fields(cross, options) for cross in options.cross})
    if len(crosses) > MOST_CROSSES:
        raise BadUsage(f"--cross may be given {MOST_CROSSES} times at most")
    settings["combines"] = bool(crosses or options.per or options.interactions)
    settings["interactions"], settings["crosses"] = options.interactions, len(crosses)
    for field in options.per:
        settings["per"], settings["per_key"] = True, hash_name(field)
        settings["per_length"] = _length("--per", field)
    for i, fields in enumerate(crosses):
        settings["cross_widths"][0, i] = len(fields)
        for j, field in enumerate(fields):
            settings["cross_keys"][0, i, j] = hash_name(field)
            settings["cross_lengths"][0, i, j] = _length("--cross", field)


def _crossed_fields(cross: str, options: ModelOptions) -> tuple[str, ...]:
    fields = tuple(sorted(cross.split(",")))
    if not 2 <= len(fields) <= MOST_CROSSED_FIELDS:
        raise BadUsage(
            f"--cross takes 2 to {MOST_CROSSED_FIELDS} fields with commas between, not {cross!r}"
        )
    if set(fields) & set(options.per):
        raise BadUsage(
            f"--cross and --per both name {options.per[0]!r}. --per already crosses it with every "
            "feature and every --cross."
        )
    return fields


def _length(flag: str, field: str) -> int:
    length = len(field.encode(errors="replace"))
    if not 0 < length < MAX_NAME_BYTES - 1:
        raise BadUsage(
            f"{flag} needs field names of 1 to {MAX_NAME_BYTES - 2} bytes, not {field!r}"
        )
    return length


def _check_flags(options: ModelOptions, classes: Classes) -> None:
    threshold, rate = options.threshold, options.flag_rate
    if threshold is not None and rate is not None:
        raise BadUsage("--threshold and --flag-rate both decide what is flagged. Give one of them.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise BadUsage(f"--threshold must be a probability, 0 to 1, not {threshold}")
    if rate is not None and not _LOWEST_FLAG_RATE <= rate < 1:
        raise BadUsage(f"--flag-rate must be at least 0.0001% and below 100%, not {rate * 100:g}%")
    if options.flagging and classes.multiclass:
        flag = "--threshold" if rate is None else "--flag-rate"
        cause = "--multiclass" if options.multiclass else "more than two --classes"
        raise BadUsage(
            f"{flag} flags the positive one of two classes, so it cannot go with {cause}"
        )


def as_flag(field: str, value: object) -> str:
    flag = "--lambda" if field == "lam" else "--" + field.replace("_", "-")
    if not value:
        return f"no {flag}"
    if isinstance(value, tuple):
        values = [",".join(value)] if field == "classes" else value
        return " ".join(f"{flag} {item}" for item in values)
    return flag if value is True else f"{flag} {value}"
