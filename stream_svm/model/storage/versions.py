"""The format's version, and the refusal of what is newer or damaged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from stream_svm.errors import Fatal

FORMAT = 2


class Versioned(msgspec.Struct):
    format: int


T = TypeVar("T", bound=Versioned)


class Unknown(Exception):
    """Something that only a newer release can have stored. The message is its name."""


@contextmanager
def reading(what: str, damage: str = "is cut short or damaged") -> Iterator[None]:
    """Turn any failure to read `what` into a Fatal that names it."""
    try:
        yield
    except (Unknown, msgspec.DecodeError, ValueError, LookupError, RecursionError) as error:
        _, unknown, field = str(error).partition("Object contains unknown field ")
        if not unknown and not isinstance(error, Unknown):
            raise Fatal(f"{what} {damage}: {error}") from error
        raise Fatal(
            f"{what} has {f'the field {field}' if unknown else error}, which is newer than this "
            "stream-svm reads: upgrade stream-svm"
        ) from error


def decode(
    data: bytes,
    kind: type[T],
    from_format_1: Callable[[bytes], T],
    decoder: Callable[..., T] = msgspec.msgpack.decode,
) -> T:
    """Decode any format up to FORMAT. Call it within `reading`."""
    version = decoder(data, type=Versioned).format
    if version > FORMAT:
        raise Unknown(f"format {version}")
    return from_format_1(data) if version == 1 else decoder(data, type=kind)
