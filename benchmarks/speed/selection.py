"""Which measurements `--only` asks for."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from benchmarks.speed.programs import PROGRAMS
from benchmarks.speed.results import CLIENTS, TARGETS, WORKLOADS


def _programs(part: str, *always: str) -> list[str]:
    """Those given, and any that the part's targets name."""
    named = {side for t in TARGETS if t.part == part for side in (t.above, t.below)}
    return [program for program in PROGRAMS if program in always or program in named]


PARTS = {
    **{part: _programs(part, *CLIENTS, "tuned", "copy") for part in (*WORKLOADS, "latency")},
    **{part: _programs(part, *CLIENTS) for part in ("predict", "idle", "fraud")},
    **{part: ["stream-svm"] for part in ("messages", "features", "interactions", "replay", "help")},
}


def select(filters: Sequence[str]) -> dict[str, list[str]]:
    """The programs to run in each part. A filter is PART or PART/PROGRAM, with shell wildcards."""
    everything = [(part, program) for part, programs in PARTS.items() for program in programs]
    wanted = set()
    for text in filters or ["*"]:
        pattern = text if "/" in text else f"{text}/*"
        matches = {pair for pair in everything if fnmatchcase("/".join(pair), pattern)}
        if not matches:
            raise ValueError(f"{text!r} matches nothing")
        wanted |= matches
    chosen: dict[str, list[str]] = {}
    for part, program in filter(wanted.__contains__, everything):
        chosen.setdefault(part, []).append(program)
    return chosen
