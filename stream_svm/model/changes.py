"""Which of a stored model's options a command may change."""

from stream_svm.errors import Fatal, shell_word
from stream_svm.options import DECISION_OPTIONS, ModelOptions

_FIXED = ("lam", "classes", "multiclass", "max_features")
"""Another value would give every stored weight another meaning."""
_FREE = ("class_weight", "max_entities", "time_field", "timezone", *DECISION_OPTIONS)
"""These may change at any restart. All the other options say how features are made."""


def check_changes(stored: ModelOptions, given: ModelOptions, accept: bool) -> bool:
    """Refuse the changes that are impossible or not accepted. Return whether features change."""
    changed = [
        name
        for name in ModelOptions.__struct_fields__
        if name not in _FREE and _meaning(stored, name) != _meaning(given, name)
    ]
    for name in sorted(changed, key=lambda name: name not in _FIXED):
        if name in _FIXED or not accept:
            way = "" if name in _FIXED else "pass --accept-changes to keep what the change spares, "
            raise Fatal(
                f"the stored model was made with {as_flag(name, getattr(stored, name))}, but this "
                f"command has {as_flag(name, getattr(given, name))}. Give the model's own option, "
                f"{way}or start a new model (another --name, and no --warm-start)"
            )
    return bool(changed)


def _meaning(options: ModelOptions, name: str) -> object:
    value = getattr(options, name)
    return set(value) if isinstance(value, tuple) and name not in _FIXED else value


def as_flag(field: str, value: object) -> str:
    flag = "--lambda" if field == "lam" else "--" + field.replace("_", "-")
    if not value:
        return f"no {flag}"
    if isinstance(value, tuple):
        values = [",".join(value)] if field == "classes" else value
        return " ".join(f"{flag} {shell_word(item)}" for item in values)
    return flag if value is True else f"{flag} {shell_word(str(value))}"
