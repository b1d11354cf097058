"""The command."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib.metadata import version
from pathlib import Path

import click
import msgspec

from benchmarks import payments, workloads
from benchmarks.cluster import local_cluster
from benchmarks.figures import Failed, machine, progress
from benchmarks.speed import commands, report
from benchmarks.speed.programs import PROGRAMS, QUIX_VERSION
from benchmarks.speed.results import Results
from benchmarks.speed.selection import PARTS, select
from benchmarks.speed.topics import Bench

_PACKAGES = ("stream-svm", "confluent-kafka", "kafka-python", "river", "vowpalwabbit")
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(epilog=f"Parts: {', '.join(PARTS)}.\n\nPrograms: {', '.join(PROGRAMS)}.")
@click.option("--streams", type=_FOLDER, help="Holds the real streams, as NAME.jsonl.gz.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--only", multiple=True, metavar="PART[/PROGRAM]", help="Takes *, and may repeat.")
@click.option("--scale", type=click.FloatRange(0.02), default=1.0, help="Multiplies each size.")
@click.option(
    "--partitions", type=click.IntRange(1), default=1, show_default=True, help="Of each input."
)
@click.option("--out", type=_FOLDER, default="build/benchmarks", show_default=True)
def main(
    streams: Path | None, repeats: int, only: list[str], scale: float, partitions: int, out: Path
) -> None:
    """Measures stream-svm and its peers on one real broker, and prints Markdown tables.

    The samples, the tables and a plot are also written to OUT/speed.json, .md and .svg. Each
    program's process id is printed as it starts, for a profiler to attach to. The exit status is 1
    if a part fails or a target is missed.
    """
    try:
        chosen = select(only)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--only") from error
    out.mkdir(parents=True, exist_ok=True)
    results = Results(_setting(streams, repeats, partitions))
    path, began = out / "speed.json", time.monotonic()
    with ExitStack() as stack:
        load = cache(lambda name: workloads.load(name, streams))
        bench = cache(
            lambda: Bench(stack.enter_context(local_cluster()), results, repeats, scale, partitions)
        )
        others: dict[str, Callable[[list[str]], None]] = {
            "fraud": lambda names: bench().fraud(payments.Repeated(payments.read(streams)), names),
            "predict": lambda names: bench().predict(load("elec2"), names),
            "latency": lambda names: bench().latency(load("elec2"), names),
            "idle": lambda names: bench().idle(load("elec2"), names),
            "messages": lambda _: bench().more_messages(load("elec2")),
            "features": lambda _: bench().more_features(load("elec2")),
            "interactions": lambda _: bench().interactions(load("elec2")),
            "replay": lambda _: commands.replay(results, load("elec2"), repeats, scale),
            "help": lambda _: commands.start_up(results, repeats),
        }
        for part, names in chosen.items():
            try:
                if part in others:
                    others[part](names)
                else:
                    bench().throughput(load(part), names)
            except Failed as failure:  # The other parts are still worth having.
                progress(str(failure))
                results.failures.append(f"{part}: {failure}")
            path.write_bytes(msgspec.json.format(msgspec.json.encode(results)))
            progress(f"{part} ended at {time.monotonic() - began:.0f} s")
    report.publish(path)
    raise SystemExit(0 if results.passed else 1)


def _setting(streams: Path | None, repeats: int, partitions: int) -> dict[str, str]:
    versions = [f"{name} {version(name)}" for name in _PACKAGES]
    return {
        "Machine": machine(),
        "Versions": ", ".join([*versions, f"quixstreams {QUIX_VERSION}"]),
        "Data": "real streams; sms_spam is spliced; dense500 and embeddings are generated"
        if streams
        else "generated stand-ins",
        "Repeats": str(repeats),
        "Partitions of each input": str(partitions),
    }


if __name__ == "__main__":
    main()
