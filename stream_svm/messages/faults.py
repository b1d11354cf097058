"""Refusing one record, in words that are safe to put in a header or a log."""

from stream_svm.errors import Fault, Reason

_LONGEST_QUOTE = 60
_LONGEST_CAUSE = 120
_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


class Unusable(Exception):
    """Carries a fault from where it is found to the loop over records."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.fault = Fault(reason, detail)


def quote(text: str) -> str:
    """A user's text, cut short, with control characters and lone surrogates escaped."""
    return repr(text[:_LONGEST_QUOTE]) + "..." * (len(text) > _LONGEST_QUOTE)


def cause(error: BaseException) -> str:
    """A library's message, which may repeat the input, made short and printable."""
    return ascii(str(error)[:_LONGEST_CAUSE])[1:-1] or type(error).__name__


def kind_of(value: object) -> str:
    """What a decoded value is, in JSON's words."""
    return _KINDS.get(type(value), "binary data")
