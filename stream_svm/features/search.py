"""Looks up one field in packed examples."""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Flags, Floats, Ints
from stream_svm.compiled.jit import entry_point
from stream_svm.features.tokens import NUMBER, Tokens, hash_name, this_thread
from stream_svm.features.walk import FINE, Rules, category_name, rules_for, walk
from stream_svm.options import ModelOptions


def have_value(data: bytes, starts: Ints, field: str, value: str, options: ModelOptions) -> Flags:
    """Whether each example has that value. Ignored fields may be unreadable, and are skipped."""
    ignore = tuple(set(options.ignore) - {field})
    rules = rules_for(ModelOptions(categorical=(field,), ignore=ignore))
    found = np.zeros(len(starts), np.bool_)
    key = np.uint64(hash_name(category_name(field, value, options)))
    _search(np.frombuffer(data, np.uint8), starts, rules, this_thread.tokens, key, found)
    return found


@entry_point
def _search(
    data: Bytes, starts: Ints, rules: Rules, tokens: Tokens, key: np.uint64, found: Flags
) -> None:
    for i, start in enumerate(starts):
        outcome, count, _ = walk(data, start, rules, tokens)
        for token in tokens.items[: count if outcome == FINE else 0]:
            found[i] |= token.key == key


class NumberField(NamedTuple):
    """A field that holds a number, or a string that spells one."""

    rules: Rules
    key: np.uint64

    @classmethod
    def of(cls, field: str, options: ModelOptions) -> "NumberField":
        ignore = tuple(set(options.ignore + options.text + options.entity) - {field})
        rules = rules_for(ModelOptions(numeric=(field,), ignore=ignore))
        return cls(rules, np.uint64(hash_name(field)))

    def read(self, data: Bytes, starts: Ints) -> Floats:
        """The field's number in each example, or 0 where it has none."""
        numbers = np.zeros(len(starts))
        _read(data, starts, self.rules, this_thread.tokens, self.key, numbers)
        return numbers


@entry_point
def _read(
    data: Bytes, starts: Ints, rules: Rules, tokens: Tokens, key: np.uint64, numbers: Floats
) -> None:
    for i, start in enumerate(starts):
        outcome, count, _ = walk(data, start, rules, tokens)
        for token in tokens.items[: count if outcome == FINE else 0]:
            if token.key == key and token.kind == NUMBER:
                numbers[i] = token.value
                break
