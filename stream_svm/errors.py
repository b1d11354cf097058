"""What can go wrong. The type picks the response: dead-letter, retry, rejoin or stop."""

import shlex
from enum import StrEnum
from typing import NamedTuple


class Reason(StrEnum):
    """Why a record is unusable: the `reason` header of a dead letter, and a metric label."""

    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    TOO_MANY_FEATURES = "too_many_features"
    NO_FEATURES = "no_features"
    BAD_FEATURE = "bad_feature"
    BAD_ID = "bad_id"
    BAD_WEIGHT = "bad_weight"
    BAD_TIME = "bad_time"
    BAD_SCHEMA = "bad_schema"
    LABEL_NOT_IN_CLASSES = "label_not_in_classes"
    LABEL_CONFLICT = "label_conflict"
    NEEDS_LABEL_WAIT = "needs_label_wait"


class Fault(NamedTuple):
    """One unusable record. It is a value, not an exception: the stream goes on."""

    reason: Reason
    detail: str


class StreamSVMError(Exception):
    """A failure whose message says enough. It is shown without a traceback."""


class Fatal(StreamSVMError):
    """Trying again cannot help. The message names the cause and the way out. Exit status 1."""


class BadUsage(Fatal, ValueError):
    """Options that make no sense, alone or together. Exit status 2."""


class MissingExtra(Fatal, ImportError):
    """An optional dependency is not installed. The message has the command that installs it."""


class Unavailable(StreamSVMError):
    """A server did not answer, or a commit's outcome is unknown. Back off and try again."""


class Fenced(Unavailable):
    """Another writer has taken this shard. Ask the group who owns it before trying again."""


class OffsetGone(Fatal):
    """A partition no longer holds the offset that a reader was to go on from."""


def shell_word(text: str) -> str:
    """The value of an option that a message suggests, printable and ready to paste."""
    if text.isprintable():
        return shlex.quote(text)
    octets = text.encode(errors="surrogateescape")
    spelled = (chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\{b:03o}" for b in octets)
    return f"$'{''.join(spelled)}'"
