"""`python -m benchmarks.quality [FOLDER]`."""

from importlib.metadata import version
from pathlib import Path

import click
from tqdm import tqdm

from benchmarks.quality import cache, streams, tables
from benchmarks.quality.measure import measure

DELAYS = (0, 100)
_END = "<!-- end of figures -->"


@click.command()
@click.argument(
    "folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--leave-out", multiple=True, metavar="NAME", help="Skip this stream. May repeat.")
@click.option(
    "--interactions",
    is_flag=True,
    help="Compare --interactions with non-linear peers, on immediate labels.",
)
@click.option(
    "--cache",
    "cache_folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=cache.default_folder(),
    show_default=True,
    help="Where the peers' results are kept between runs.",
)
@click.option(
    "--update",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also rewrite the figures in this page: docs/accuracy.md, or docs/interactions.md.",
)
def main(
    folder: Path | None,
    leave_out: tuple[str, ...],
    interactions: bool,
    cache_folder: Path,
    update: Path | None,
) -> None:
    """Compare stream-svm with river and Vowpal Wabbit on each *.jsonl[.gz] file in FOLDER.

    Without FOLDER, it uses data that river ships or generates.
    """
    chosen = streams.in_folder(folder, leave_out) if folder else streams.from_river(leave_out)
    runs = [(0, False), (0, True)] if interactions else [(delay, False) for delay in DELAYS]
    try:
        results = [
            [measure(stream, delay, cache_folder, on) for delay, on in runs]
            for stream in tqdm(chosen, unit=" streams", disable=None, leave=False)
        ]
    except streams.UnusableStream as error:
        raise click.ClickException(str(error)) from error
    if not results:
        raise click.ClickException("There is no *.jsonl or *.jsonl.gz stream to measure.")

    packages = cache.PEER_PACKAGES + (cache.NONLINEAR_PACKAGES if interactions else ())
    versions = ", ".join(f"{name} {version(name)}" for name in ("stream-svm", *packages))
    if interactions:
        sections = [tables.interactions(results)]
    else:
        sections = list(map(tables.section, zip(*results, strict=True), DELAYS))
    figures = "\n\n".join([f"Measured with {versions}.", *sections])
    click.echo(figures)
    if update:
        _rewrite(update, f"<!-- figures: {'folder' if folder else 'river'} -->", figures)


def _rewrite(page: Path, start: str, figures: str) -> None:
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    _, found, after = rest.partition(_END)
    if not found:
        raise click.ClickException(f"{page} has no part from {start} to {_END}")
    page.write_text(f"{before}{start}\n\n{figures}\n\n{_END}{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
