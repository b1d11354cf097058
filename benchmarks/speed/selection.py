"""Which measurements `--only` asks for."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from benchmarks.speed.programs import PROGRAMS
from benchmarks.speed.results import WORKLOADS

PARTS = {
    **{part: list(PROGRAMS) for part in (*WORKLOADS, "latency")},
    "idle": ["stream-svm", "kafka-python"],
    **{
        part: ["stream-svm"]
        for part in ("fraud", "messages", "features", "interactions", "replay", "help")
    },
}


def select(filters: Sequence[str]) -> dict[str, list[str]]:
    """The programs to run in each part. A filter is PART or PART/PROGRAM, with shell wildcards.

    The release runs only where a filter names it.
    """
    everything = [(part, program) for part, programs in PARTS.items() for program in programs]
    wanted = set()
    for text in filters or ["*"]:
        pattern = text if "/" in text else f"{text}/*"
        matches = {pair for pair in everything if fnmatchcase("/".join(pair), pattern)}
        if not pattern.endswith("/release"):
            matches = {pair for pair in matches if pair[1] != "release"}
        if not matches:
            raise ValueError(f"{text!r} matches nothing")
        wanted |= matches
    chosen: dict[str, list[str]] = {}
    for part, program in filter(wanted.__contains__, everything):
        chosen.setdefault(part, []).append(program)
    return chosen
