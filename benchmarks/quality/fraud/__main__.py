"""The command."""

import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

import click
import msgspec
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import payments
from benchmarks.children import ROOT, STREAM_SVM
from benchmarks.figures import Failed, progress, table
from benchmarks.quality.fraud.features import feature_sets
from benchmarks.quality.fraud.peers import PEERS, Task
from benchmarks.workloads import read_lines

_PACKAGES = ("stream-svm", "river", "vowpalwabbit", "lightgbm")
_HEAD = ["Learner", "Features", "Average precision", "AUC", "Best set-up"]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--peer", "peers", type=click.Choice(list(PEERS)), multiple=True, help="Only this one."
)
def main(folder: Path, peers: tuple[str, ...]) -> None:
    """Ranks the test payments with stream-svm and each peer, and prints a Markdown table.

    FOLDER holds payments, chargebacks and payments_test as .jsonl.gz. Every set-up's figures go to
    standard error.
    """
    try:
        rows = _compare(folder.resolve(), [name for name in PEERS if name in (peers or PEERS)])
    except Failed as failure:
        raise click.ClickException(str(failure)) from failure
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    click.echo(f"Measured with {versions}.\n\n{table('The test week', _HEAD, rows)}")


def _compare(folder: Path, peers: list[str]) -> list[list[str]]:
    stream = payments.read(folder)
    truth = {row["txn"]: row["fraud"] for row in read_lines(folder / "payments_test.jsonl.gz")}
    test = np.flatnonzero([payment.txn in truth for payment in stream])
    txns = [stream[row].txn for row in test]
    labels = [truth[txn] for txn in txns]

    def judged(learner: str, features: str, set_up: str, scores: list[float]) -> list[str]:
        figures = (measure(labels, scores) for measure in (average_precision_score, roc_auc_score))
        row = [learner, features, *(f"{figure:.3f}" for figure in figures), set_up]
        progress(", ".join(row))
        return row

    ours = _replay(folder)
    rows = [judged("stream-svm", "raw", "the command", [ours[txn] for txn in txns])]
    frauds = np.array([payment.reported is not None for payment in stream])
    times = np.array([payment.at for payment in stream])
    for name, features in feature_sets(stream).items():
        task = Task(features, frauds, times, test)
        for peer in peers:
            set_ups = [judged(peer, name, *result) for result in PEERS[peer](task)]
            rows.append(max(set_ups, key=lambda row: float(row[2])))
    return rows


def _replay(folder: Path) -> dict[int, float]:
    """Each payment's score from the command of docs/fraud.md."""
    inputs = folder / "payments.jsonl.gz", "--label-input", folder / "chargebacks.jsonl.gz"
    with tempfile.TemporaryDirectory(prefix="stream-svm-benchmark-") as scratch:
        output = Path(scratch, "predictions.jsonl")
        command = [*STREAM_SVM, "replay", *inputs, *payments.FRAUD_OPTIONS, "--predictions", output]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
        if done.returncode:
            raise Failed(f"replay failed:\n{done.stderr[-2000:]}")
        with output.open("rb") as lines:
            return {row["id"]: row["score"] for row in map(msgspec.json.decode, lines)}


if __name__ == "__main__":
    main()
