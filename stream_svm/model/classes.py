"""The classes: their names, their numbers, and their weights."""

import math
from collections.abc import Sequence
from contextlib import suppress
from reprlib import repr as brief

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints
from stream_svm.errors import BadUsage, Fault, Reason
from stream_svm.limits import MAX_CLASSES, MAX_WEIGHT
from stream_svm.model.batches import UNLABELLED
from stream_svm.options import ModelOptions
from stream_svm.spelling import canonical

MAX_CLASS_NAME = 256
BALANCED = ("balanced",)
_DEFAULT = {"1": 1, "true": 1, "0": 0, "-1": 0, "false": 0}
_REMEMBERED = 4096


def _spelling(label: object) -> str | None:
    """A label as a name, or None if it cannot be one."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, bool):
        return "true" if label else "false"
    if isinstance(label, int):
        return str(label) if abs(label) < 10**MAX_CLASS_NAME else None
    if isinstance(label, float) and math.isfinite(label):
        return str(int(label)) if label.is_integer() else repr(label)
    if isinstance(label, str) and 0 < len(label.strip()) <= MAX_CLASS_NAME:
        return label.strip().encode(errors="replace").decode()
    return None


def _loose(name: str) -> str:
    """What "Spam" shares with "spam", and "+1.0" with "1"."""
    name = canonical(name)
    whole, point, decimals = name.removeprefix("+").partition(".")
    if whole.removeprefix("-").isdecimal() and not decimals.strip("0"):
        return whole
    return (whole + point + decimals if whole.isdecimal() else name).casefold()


class Classes:
    """Numbers the labels. A label matches a name exactly, or else in any letter case."""

    def __init__(self, options: ModelOptions) -> None:
        self.open = options.multiclass
        self.multiclass = options.multiclass or len(options.classes) > 2
        self.named = options.multiclass or bool(options.classes)
        self.names: list[str] = [] if self.named else ["-1", "1"]
        self._exact: dict[str, int] = {}
        self._loose: dict[str, int] = {} if self.named else dict(_DEFAULT)
        self._remembered: dict[object, int] = {None: UNLABELLED}
        if len(options.classes) == 1 and not self.open:
            raise BadUsage("--classes needs two names or more, such as --classes ham,spam")
        if len(options.classes) > MAX_CLASSES:
            raise BadUsage(f"--classes has more than {MAX_CLASSES} names, which is the limit")
        for given in options.classes:
            name = _spelling(given)
            if name is None or name in self._exact:
                raise BadUsage(f"--classes has an empty, overlong or repeated name: {brief(given)}")
            self.add(name)
        self.declared = len(self.names)

    @property
    def outputs(self) -> Sequence[int | str | None]:
        """What `prediction` says for each class number.

        Under `--multiclass` it ends in None, which NO_CLASS (-1) indexes.
        """
        if not self.named:
            return (-1, 1)
        return (*self.names, None) if self.open else tuple(self.names)

    def add(self, name: str) -> int:
        number = self._exact[name] = len(self.names)
        self._loose.setdefault(_loose(name), number)
        self.names.append(name)
        return number

    def find(self, name: str) -> int | None:
        return self._exact.get(name, self._loose.get(_loose(name)))

    def number_all(self, labels: Sequence[object]) -> tuple[Ints, dict[int, Fault]]:
        if self.named and bool in set(map(type, labels)):  # True and 1 are one key to a dict.
            labels = [_spelling(label) if type(label) is bool else label for label in labels]
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._remembered.__getitem__, labels), np.int64, len(labels)), {}
        numbers = [self.number(label) for label in labels]
        faults = {i: fault for i, fault in enumerate(numbers) if isinstance(fault, Fault)}
        usable = [UNLABELLED if isinstance(number, Fault) else number for number in numbers]
        return np.array(usable, np.int64), faults

    def number(self, label: object) -> int | Fault:
        with suppress(KeyError, TypeError):
            return self._remembered[label]
        name = _spelling(label)
        number = None if name is None else self.find(name)
        if number is None:
            if name is None or not self.open or len(self.names) == MAX_CLASSES:
                return Fault(Reason.LABEL_NOT_IN_CLASSES, self._refusal(label, name))
            number = self.add(name)
        if len(self._remembered) < _REMEMBERED and not isinstance(label, np.bool_):
            self._remembered[label] = number
        return number

    def _refusal(self, label: object, name: str | None) -> str:
        if name is None:
            return (
                f"a label of type {type(label).__name__} cannot name one of the --classes: it must "
                f"be a finite number, a boolean, or a string of 1 to {MAX_CLASS_NAME} characters"
            )
        if self.open:
            return f"label {brief(name)} would pass --multiclass's limit of {MAX_CLASSES} classes"
        if self.named:
            return f"label {brief(name)} is not in --classes {brief(self.names)}"
        return f"label {brief(name)} is not 1/0, 1/-1 or true/false: name the labels with --classes"

    def weights(self, class_weight: tuple[str, ...]) -> Floats:
        """Read `--class-weight`. Under `--multiclass`, it may name a class that is yet to come."""
        weights = np.ones(MAX_CLASSES)
        for item in () if class_weight == BALANCED else class_weight:
            name, _, text = item.rpartition("=")
            weight = math.nan
            with suppress(ValueError):
                weight = float(text)
            if not name or not 0 < weight <= MAX_WEIGHT:
                raise BadUsage(
                    f"--class-weight {item!r}: give either 'balanced' alone, or CLASS=WEIGHT "
                    f"with a weight above 0 and up to {MAX_WEIGHT:g}"
                )
            number = self.find(name.strip())
            if number is not None:
                weights[number] = weight
            elif not self.open:
                raise BadUsage(f"--class-weight {item!r}: the classes are {', '.join(self.names)}")
        return weights
