"""Checks a model's options, and turns them into the record that the kernel reads."""

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.errors import BadUsage
from stream_svm.model.classes import BALANCED, Classes
from stream_svm.model.learners.interface import learner_for
from stream_svm.model.storage.state import SETTINGS
from stream_svm.options import ModelOptions

MOST_FEATURES = 100_000_000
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
    settings["named_rows"] = 1 + options.max_features
    settings["shared_rows"] = np.clip(options.max_features, _FEWEST_SHARED_ROWS, _MOST_SHARED_ROWS)
    settings["flagging"] = options.flagging
    settings["threshold"] = options.threshold or 0.0
    settings["flag_rate"] = options.flag_rate or 0.0
    return settings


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
