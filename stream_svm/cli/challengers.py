"""`stream-svm model fork` and `model compare`."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import kinds, labels, options

if TYPE_CHECKING:
    from stream_svm.admin.compare import Comparison


@click.command()
@options.stored_model
@click.option("--to", type=kinds.topic, required=True, metavar="NAME", help="The new model.")
@labels.state_dir_option
def fork(to: str, **given: Any) -> None:
    """Copy the model, its waiting examples and its place in the input, to try other options."""
    from stream_svm.admin.fork import fork
    from stream_svm.state.names import Names

    with closing(options.connect(given)) as log:
        step = fork(log, Names(given["name"]), Names(to), labels.state_dir(given)).model.step
    click.echo(f"Forked at step {step}. Start it with --name {to}.")


@click.command()
@options.stored_model
@click.option(
    "--with", "other", type=kinds.topic, required=True, metavar="NAME", help="The other model."
)
@options.json_option
def compare(other: str, as_json: bool, **given: Any) -> None:
    """Judge the model and its fork on the same examples, and say which is better."""
    import msgspec

    from stream_svm.admin.compare import compare
    from stream_svm.state.names import Names

    with closing(options.connect(given)) as log:
        found = compare(log, Names(given["name"]), Names(other))
    click.echo(msgspec.json.encode(found) if as_json else "\n".join(_report(found)))


def _report(found: "Comparison") -> Iterator[str]:
    counts = [f"{found.examples:,} labelled examples"]
    if found.share < 1:
        counts.append(f"a random {found.share:.2%} of all")
    if found.positives is not None:
        counts.append(f"{found.positives:,} positive")
    if found.assumed:
        counts.append(f"{found.assumed:,} with an assumed label that may change")
    yield ", ".join(counts) + "."
    if found.too_recent:
        yield f"{found.too_recent:,} more are too recent for most labels to have come."
    width = max(8, *map(len, found.models))
    yield " " * 17 + "".join(f"  {name:>{width}}" for name in found.models)
    for figure in next(iter(found.models.values())):
        values = [figures[figure] for figures in found.models.values()]
        if values != [None, None]:
            cells = ("-" if value is None else f"{value:.4f}" for value in values)
            yield f"{figure:<17}" + "".join(f"  {cell:>{width}}" for cell in cells)
    if found.lead is None:
        yield "There are too few labels to tell which is better."
    else:
        yield (
            f"{found.better or 'Neither'} is better: {found.judged_by} differs by "
            f"{abs(found.lead):.4f}, and chance explains up to {found.margin:.4f}."
        )
