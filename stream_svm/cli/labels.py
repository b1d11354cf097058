"""The options for labels that come late, and the values that they make."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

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
_EXAMPLES = {
    "--label-wait": ": how long a label may take to come, such as 30d",
    "--label-input": ", which names where the labels are",
}
_KEYS = ("id-field", "time-field", "label-field", "value", "weight")


class LabelInput(NamedTuple):
    """One --label-input: a topic or a file, and the settings that follow its name."""

    source: str
    settings: dict[str, str]


def topic_input(text: str) -> LabelInput:
    topic, *items = text.split(",")
    return LabelInput(kinds.topic(topic), _settings(items))


def file_input(text: str) -> LabelInput:
    """A path may hold commas, so it is the longest start of the text that names a file."""
    items = text.split(",")
    lengths = (n for n in range(len(items), 0, -1) if os.path.exists(",".join(items[:n])))
    before_settings = (n for n in range(1, len(items)) if "=" in items[n])
    length = next(lengths, 0) or next(before_settings, len(items))
    if not (path := ",".join(items[:length])):
        raise ValueError(f"{text!r} names no file")
    return LabelInput(path, _settings(items[length:]))


def _settings(items: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for item in items:
        key, equals, value = map(str.strip, item.partition("="))
        if not equals:
            raise ValueError(f"{item!r} is not KEY=VALUE. For another input, repeat the option.")
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
        if key in settings:
            raise ValueError(f"the key {key!r} is given twice")
        if not value:
            raise ValueError(f"the key {key!r} has no value")
        if key == "weight":
            _check_weight(value)
        settings[key] = value
    return settings


def _check_weight(text: str) -> None:
    from stream_svm.limits import MAX_WEIGHT

    with suppress(ValueError):
        if 0 <= float(text) <= MAX_WEIGHT:
            return
    raise ValueError(f"the weight {text!r} is not a number from 0 to {MAX_WEIGHT:,.0f}")


state_dir_option: Callable[[Any], Any] = setting(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where to cache waiting examples, if not in the user's cache folder.",
)


def label_options(source: str, kind: Callable[[str], LabelInput]) -> Callable[[F], F]:
    """`source` is what --label-input names: a TOPIC or a FILE."""
    return together(
        setting(
            "--label-wait",
            type=kinds.duration,
            metavar="DURATION",
            help="For how long an example's label may come, or change.",
        ),
        setting("--max-pending", type=kinds.COUNT, help="Drop examples once so many are waiting."),
        state_dir_option,
        setting(
            "--on-timeout",
            metavar="LABEL",
            help="The label that an example is assumed to have until another comes.",
        ),
        setting(
            "--label-input",
            type=kind,
            metavar=f"{source}[,KEY=VALUE...]",
            multiple=True,
            help=f"Labels only, in their own schema. May repeat. Keys: {', '.join(_KEYS)}.",
        ),
        setting("--label-id-field", metavar="PATH", help="Where their id is, if not --id-field."),
        setting("--label-time-field", metavar="PATH", help="Where their time is."),
        setting("--label-value", metavar="LABEL", help="The label that each of them means."),
    )


def label_fields(given: Given) -> dict[str, "Fields"]:
    """How to read each --label-input, by its topic or file."""
    from msgspec.structs import replace

    found = {}
    for source, own in given["label_input"]:
        if source in found:
            raise BadUsage(f"--label-input names {source!r} twice. Keep one.")
        weight = float(own["weight"]) if "weight" in own else None
        inherits_value = "label-field" not in own and weight != 0
        found[source] = replace(
            options.fields(given),
            features="",
            id=own.get("id-field") or given["label_id_field"] or given["id_field"],
            time=own.get("time-field") or given["label_time_field"] or "",
            label=own.get("label-field", given["label_field"]),
            label_value=own.get("value", given["label_value"] if inherits_value else None),
            label_weight=weight,
            keep=(),
        )
    return found


def label_wait(given: Given, model: "ModelOptions") -> "LabelWait | None":
    from stream_svm.options import LabelWait

    for flag, needed in _NEEDS.items():
        if options.value(given, flag) and not options.value(given, needed):
            raise BadUsage(f"{flag} needs {needed}{_EXAMPLES[needed]}.")
    _check_classes(given, model)
    if not given["label_wait"]:
        return None
    return LabelWait(
        wait_ms=round(given["label_wait"] * 1000),
        max_pending=given["max_pending"],
        on_timeout=given["on_timeout"],
    )


def state_dir(given: Given) -> Path:
    from platformdirs import user_cache_path

    folder: Path = given["state_dir"] or user_cache_path("stream-svm") / "state"
    return folder


def _check_classes(given: Given, model: "ModelOptions") -> None:
    from stream_svm.model.classes import Classes

    classes, inputs = Classes(model), label_fields(given)

    def class_of(label: str | None, option: str) -> int | None:
        if label is None:
            return None
        if not isinstance(number := classes.number(label), int):
            raise BadUsage(f"{option}: {number.detail}")
        return number

    value = class_of(given["label_value"], "--label-value")
    assumed = class_of(given["on_timeout"], "--on-timeout")
    values = {name: class_of(f.label_value, f"--label-input {name}") for name, f in inputs.items()}
    taught = {values[name] for name, fields in inputs.items() if fields.label_weight != 0}
    if len(taught) != 1 or None in taught:
        return
    if assumed is None:
        logger.warning(
            "Every late label is of one class. If an example that gets none is of another, name "
            "that with --on-timeout (as in --on-timeout 0 for a negative)."
        )
    elif taught == {assumed} == {value}:
        raise BadUsage("--label-value and --on-timeout name the same class, so all would have it.")
    elif taught == {assumed}:
        logger.warning("Every late label is of the class that --on-timeout gives anyway.")
