"""`python -m benchmarks.quality.tenants`: `--per` beside one model, and crosses made outside."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks.figures import table
from benchmarks.quality.streams import TEXT_FIELD, from_file
from benchmarks.tenants import Mail, disputed, mail, words_of
from stream_svm.model import Examples, Model
from stream_svm.options import ModelOptions

_FIRST = 10


class Errors(NamedTuple):
    overall: float
    first_ten: float
    """On each tenant's first ten messages."""
    features: int


def compare(stream: Sequence[Mail]) -> dict[str, Errors]:
    named = [{"tenant": tenant, "text": text} for tenant, text, _ in stream]
    crossed = [
        row | {"own": [f"{row['tenant']}/{word}" for word in words_of(row["text"])]}
        for row in named
    ]
    return {
        "One model": _errors(stream, [{"text": text} for _, text, _ in stream]),
        "One model, with the tenant as a category": _errors(stream, named),
        "Tenant × word, made outside as tags": _errors(stream, crossed),
        "`--per tenant`": _errors(stream, named, per=("tenant",)),
    }


def _errors(
    stream: Sequence[Mail], features: Sequence[object], per: tuple[str, ...] = ()
) -> Errors:
    model = Model(ModelOptions(text=("text",), per=per))
    packed, labels = model.pack(features), np.array([message.spam for message in stream], np.int64)
    scores = model.run(Examples(packed.data, packed.bounds[:-1], labels, np.ones(len(labels))))
    wrong = scores.classes != labels
    seen: Counter[str] = Counter()
    early = []
    for message in stream:
        seen[message.tenant] += 1
        early.append(seen[message.tenant] <= _FIRST)
    return Errors(wrong.mean(), wrong[early].mean(), model.report().features)


@click.command()
@click.option("--tenants", type=click.IntRange(1), default=500, show_default=True)
@click.option("--messages", type=click.IntRange(1), default=200_000, show_default=True)
@click.argument(
    "file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
def main(tenants: int, messages: int, file: Path | None) -> None:
    """Test-then-train error on generated mail, or on the text of the binary stream in FILE."""
    stream = mail(messages, tenants)
    if file:
        real = from_file(file)
        texts = [row[TEXT_FIELD] for row in real.features]
        stream = disputed(list(zip(texts, map(bool, real.labels), strict=True)), messages, tenants)
    rows = [
        [name, f"{errors.overall:.2%}", f"{errors.first_ten:.2%}", f"{errors.features:,}"]
        for name, errors in compare(list(stream)).items()
    ]
    head = ["Model", "Error", "On a tenant's first ten", "Features"]
    click.echo(table(f"{messages:,} messages of {tenants:,} tenants", head, rows))


if __name__ == "__main__":
    main()
