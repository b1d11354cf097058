"""`stream-svm model fields`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_svm.cli import options
from stream_svm.cli.process import printable

if TYPE_CHECKING:
    from stream_svm.model.health import FieldReport


@click.command()
@options.model_file
@options.stored_model
@options.json_option
def fields(file: Path | None, as_json: bool, **given: Any) -> None:
    """List each field's presence, shift and contribution, for the model in Kafka or in FILE."""
    import msgspec

    reports = options.read_model(file, given).fields.report()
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
