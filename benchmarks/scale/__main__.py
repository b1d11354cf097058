"""The command."""

from pathlib import Path

import click

from benchmarks.cluster import local_cluster
from benchmarks.figures import Failed, machine, progress
from benchmarks.scale import failover, shards, size, soak
from benchmarks.scale.common import Setting

_PARTS = {
    "failover": failover.run,
    "shards": shards.run,
    "size": size.run,
    "soak": soak.run,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option(
    "--streams",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Holds adult, bank and waimai_zh as .jsonl.gz.",
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--scale", type=click.FloatRange(0.01), default=1.0, help="Multiplies each size.")
def main(parts: list[str], streams: Path | None, repeats: int, scale: float) -> None:
    """Runs the named benchmarks, or all of them, each on a fresh broker. Prints Markdown tables."""
    print(
        f"- Machine: {machine()}\n- Data: {'real streams' if streams else 'generated stand-ins'}\n"
    )
    failed = False
    for part in parts or _PARTS:
        try:
            with local_cluster() as cluster:
                print(_PARTS[part](Setting(cluster, streams, repeats, scale)), flush=True)
        except Failed as failure:
            progress(f"{part} failed: {failure}")
            failed = True
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
