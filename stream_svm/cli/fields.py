"""`stream-svm model fields`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import options
from stream_svm.cli.process import printable

if TYPE_CHECKING:
    from stream_svm.model.health import FieldReport


@click.command()
@click.argument("file", type=options.EXISTING_FILE, required=False)
@options.cluster_options
@options.name_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def fields(file: Path | None, as_json: bool, **given: Any) -> None:
    """List each field's presence, shift and contribution, for the model in Kafka or in FILE."""
    import msgspec

    from stream_svm.model.file import load
    from stream_svm.state.names import Names
    from stream_svm.state.reading import read_state

    if file:
        model = load(file)
    else:
        with closing(options.connect(given)) as log:
            model = read_state(log, Names(given["name"])).model
    reports = model.fields.report()
    if as_json:
        click.echo(msgspec.json.encode(reports))
    else:
        click.echo(_table(reports) if reports else "The model has seen no fields yet.")


def _table(reports: list["FieldReport"]) -> str:
    names = [printable(report.field) for report in reports]
    width = max(map(len, ["field", *names]))
    lines = [f"{'field':<{width}}  presence  usually  shift  contribution  state"]
    for name, each in zip(names, reports, strict=True):
        state = each.broken or "ok"
        if each.scale:
            state += f" by {each.scale:.3g}"
        if each.renamed_to:
            state += f", perhaps renamed to {printable(each.renamed_to)}"
        lines.append(
            f"{name:<{width}}  {each.presence:>8.1%}  {each.usual_presence:>7.1%}  "
            f"{each.shift:>5.2f}  {each.contribution:>12.3f}  {state}"
        )
    return "\n".join(lines)
