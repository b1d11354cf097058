"""Clears the values under `--ignore` before features are packed, so that no state holds them.

A cleared field stays as a null, by which field health can tell that the option names something.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from stream_svm.options import ModelOptions


def unused_fields(options: ModelOptions) -> set[str]:
    """The fields under `--ignore` that `--entity` does not need."""
    return set(options.ignore) - set(options.entity)


def clear_ignored(options: ModelOptions, examples: Sequence[Any]) -> None:
    """Changes each example's own dict or list, but no object inside it, which `--keep` may hold."""
    paths = _paths_of(options)
    dicts = [example for example in examples if type(example) is dict]
    for key in filter(paths.touches, set[str]().union(*dicts)):
        is_whole = key not in paths.parents
        for example in dicts:
            if key in example:
                example[key] = None if is_whole else paths.cleared(example[key], key)
    if len(dicts) < len(examples):
        for vector in (example for example in examples if type(example) is list):
            vector[:] = paths.cleared_items(vector, "")


class _Paths:
    """As when features are read, the longest path that an option names decides."""

    def __init__(self, options: ModelOptions) -> None:
        used = options.numeric + options.categorical + options.text + options.per
        used += options.entity + options.datetime
        self._is_ignored = dict.fromkeys(used, False) | dict.fromkeys(unused_fields(options), True)
        self.parents = {parent for path in self._is_ignored for parent in _starts(path)[:-1]}
        """The paths of the objects and lists that hold a named field."""

    def touches(self, path: str) -> bool:
        return path in self.parents or self._ignores(path)

    def cleared(self, value: Any, path: str) -> Any:
        if path not in self.parents or type(value) not in (dict, list):
            return None if self._ignores(path) else value
        if type(value) is list:
            return self.cleared_items(value, f"{path}.")
        members = ((key, f"{path}.{key}") for key in value)
        return {key: self.cleared(value[key], at) for key, at in members if self._keeps_name(at)}

    def cleared_items(self, items: list[Any], prefix: str) -> list[Any]:
        """A string in a list is a tag, which goes by the list's name and not by its position."""
        tags_ignored = self._ignores(prefix[:-1])
        return [
            (None if tags_ignored else item)
            if type(item) is str
            else self.cleared(item, f"{prefix}{i}")
            for i, item in enumerate(items)
        ]

    def _ignores(self, path: str) -> bool:
        named = (start for start in reversed(_starts(path)) if start in self._is_ignored)
        return self._is_ignored.get(next(named, path), False)

    def _keeps_name(self, path: str) -> bool:
        """An ignored object's keys may be data too, so they stay only if an option names them."""
        return path in self._is_ignored or path in self.parents or not self._ignores(path)


def _starts(path: str) -> list[str]:
    """For "a.b.c": "a", "a.b" and "a.b.c"."""
    return [*(path[:end] for end, mark in enumerate(path) if mark == "."), path]


_paths_of = lru_cache(maxsize=16)(_Paths)
