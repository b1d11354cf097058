"""The options for labels that come late, and the values that they make."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stream_svm.cli import kinds, options
from stream_svm.cli.config import F, setting, together
from stream_svm.cli.options import Given
from stream_svm.errors import BadUsage

if TYPE_CHECKING:
    from stream_svm.options import Fields, LabelWait, ModelOptions

logger = logging.getLogger(__name__)

_NEEDS = {
    "--label-input": "--label-wait",
    "--on-timeout": "--label-wait",
    "--label-id-field": "--label-input",
    "--label-time-field": "--label-input",
    "--label-value": "--label-input",
}


def label_options(source: str, kind: Any) -> Callable[[F], F]:
    """`source` is what --label-input names: a TOPIC or a FILE."""
    return together(
        setting(
            "--label-wait",
            type=kinds.duration,
            metavar="DURATION",
            help="Hold unlabelled examples this long for a late label.",
        ),
        setting("--max-pending", type=kinds.COUNT, help="The most examples that wait for a label."),
        setting(
            "--on-timeout",
            metavar="LABEL",
            help="Learn every example when its wait ends, with this label if it has none.",
        ),
        setting(
            "--label-input",
            type=kind,
            metavar=source,
            multiple=True,
            help="Labels only, in their own schema. May repeat.",
        ),
        setting("--label-id-field", metavar="PATH", help="Where their id is, if not --id-field."),
        setting("--label-time-field", metavar="PATH", help="Where their time is."),
        setting("--label-value", metavar="LABEL", help="The label that each of them means."),
    )


def label_fields(given: Given) -> "Fields":
    from msgspec.structs import replace

    return replace(
        options.fields(given),
        features="",
        id=given["label_id_field"] or given["id_field"],
        time=given["label_time_field"] or "",
        label_value=given["label_value"],
        keep=(),
    )


def label_wait(given: Given, model: "ModelOptions") -> "LabelWait | None":
    from stream_svm.options import DEFAULT_MAX_PENDING, LabelWait

    for flag, needed in _NEEDS.items():
        if options.value(given, flag) and not options.value(given, needed):
            raise BadUsage(f"{flag} needs {needed}.")
    _check_classes(given, model)
    if not given["label_wait"]:
        return None
    return LabelWait(
        wait_ms=round(given["label_wait"] * 1000),
        max_pending=given["max_pending"] or DEFAULT_MAX_PENDING,
        on_timeout=given["on_timeout"],
    )


def _check_classes(given: Given, model: "ModelOptions") -> None:
    from stream_svm.model.classes import Classes

    classes, numbers = Classes(model), []
    for flag in ("--label-value", "--on-timeout"):
        if (label := options.value(given, flag)) is not None:
            numbers.append(number := classes.number(label))
            if not isinstance(number, int):
                raise BadUsage(f"{flag}: {number.detail}")
    if len(set(numbers)) < len(numbers):
        raise BadUsage("--label-value and --on-timeout name the same class, so all would have it.")
    if given["label_value"] and not given["on_timeout"]:
        logger.warning("--label-value teaches one class. --on-timeout would give the rest another.")
