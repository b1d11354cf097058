"""Repeated measurements, and the Markdown that shows them."""

import os
import platform
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median


class Failed(Exception):
    """A measurement that cannot be trusted, or could not be taken."""


def number(value: float) -> str:
    """Three significant digits, but never an exponent."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, then the lowest and the highest."""
    if len(values) < 2:
        return "".join(map(number, values))
    return f"{number(median(values))} ({number(min(values))}–{number(max(values))})"


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(head) - 1)]
    lines = (f"| {' | '.join(cells)} |" for cells in (head, rule, *rows))
    return f"### {title}\n\n" + "\n".join(lines) + "\n"


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {next(names, platform.machine())}, Python {platform.python_version()}"


def progress(text: str) -> None:
    """Standard output is kept for the tables."""
    print(text, file=sys.stderr, flush=True)
