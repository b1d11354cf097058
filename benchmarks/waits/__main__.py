"""The command."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks.cluster import local_cluster
from benchmarks.figures import Failed, machine, progress, table
from benchmarks.speed.programs import release_tree
from benchmarks.waits import parts

_LONG = {"daemon": parts.daemon, "replay": parts.replay}


@click.command()
@click.argument("millions", nargs=-1, type=click.FloatRange(0.5), required=True)
@click.option("--only", type=click.Choice([*_LONG, "short"]), multiple=True, help="May repeat.")
@click.option(
    "--release",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The last release's source, if it is not to be taken from git.",
)
def main(millions: list[float], only: list[str], release: Path | None) -> None:
    """Runs the fraud command with so many MILLIONS of payments waiting. Prints Markdown tables.

    It needs 1 GB of temporary disk for each million.
    """
    print(f"- Machine: {machine()}\n")
    sizes = [round(each * 1e6) for each in millions]
    chosen = [part for name, part in _LONG.items() if name in (only or _LONG)]
    columns = [dict(f for part in chosen for f in _measure(part, size)) for size in sizes]
    if chosen:
        lines = [[name, *(column[name] for column in columns)] for name in columns[0]]
        print(table("Long waits", ["Figure", *(f"{size:,}" for size in sizes)], lines), flush=True)
    if "short" in only or not only:
        figures = _measure(parts.short, release or release_tree())
        print(table("A short wait", ["Figure", "Measured"], figures))


def _measure(part: Callable[..., parts.Figures], argument: object) -> list[tuple[str, str]]:
    figures = []
    with (
        tempfile.TemporaryDirectory(prefix="stream-svm-benchmark-") as folder,
        local_cluster() as c,
    ):
        for figure in part(c, argument, Path(folder)):
            progress(": ".join(figure))
            figures.append(figure)
    return figures


if __name__ == "__main__":
    try:
        main()
    except Failed as failure:
        raise SystemExit(failure) from None
