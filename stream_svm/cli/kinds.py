"""The kinds of value that options take."""

import math
import re
from decimal import Decimal
from typing import Any

import click

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_SECONDS = 3650 * 86400


def duration(value: object) -> float:
    """Seconds, from text such as 100ms, 20s, 24h or 1h30m."""
    text = str(value).strip().lower()
    term = rf"(\d+(?:\.\d+)?)\s*({'|'.join(_UNITS)})"
    if re.fullmatch(f"(?:{term})+", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(term, text))
        if _UNITS["ms"] <= seconds <= _LONGEST_SECONDS:
            return seconds
    raise ValueError(f"{value!r} is not a duration from 1ms to 3650d, such as 20s, 15m or 24h")


def positive(value: Any) -> float:
    number = float(value)
    if not 0 < number < math.inf:
        raise ValueError(f"{value!r} is not a positive number")
    return number


def share(value: object) -> float:
    """A fraction, from text such as 0.5% or 0.005. Both give the very same number."""
    text = str(value).strip()
    try:
        return float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except ArithmeticError:
        raise ValueError(f"{value!r} is not a share, such as 0.5% or 0.005") from None


def address(value: object) -> tuple[str, int]:
    host, _, port = str(value).rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise ValueError(f"{value!r} is not HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def topic(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", str(value)):
        raise ValueError(f"{value!r} is not a Kafka name: use letters, digits, '.', '_' and '-'")
    return str(value)


def items(values: tuple[str, ...]) -> tuple[str, ...]:
    """The items of a repeatable option whose values may also be joined by commas."""
    return tuple(item.strip() for value in values for item in value.split(","))


MAX_SHARDS = 1024
SHARDS = click.IntRange(1, MAX_SHARDS)
COUNT = click.IntRange(min=1)
