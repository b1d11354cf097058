"""The command."""

from importlib.metadata import version
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import payments
from benchmarks.figures import Failed, progress, table
from benchmarks.payments import DAY, WAIT_SECONDS, Payment
from benchmarks.quality.fraud.features import as_labels_come, feature_sets, report_times
from benchmarks.quality.fraud.peers import PEERS, Task
from benchmarks.quality.replay import replay
from benchmarks.workloads import read_lines

_FIRST_DAY, _HOLD_DAYS = 3, (1, 3, 7)


def varied_delays(folder: Path, stream: list[Payment], peers: list[str]) -> str:
    """The disputes teach, and the chargebacks are the truth. Days count from 0."""
    times = np.array([payment.at for payment in stream])
    days = times // DAY - times[0] // DAY
    test = np.flatnonzero(days >= _FIRST_DAY)
    frauds = np.isfinite(report_times(stream))[test]
    spans = days[test] < 30, days[test] > days[-1] - 21

    def judged(learner: str, set_up: str, scores: np.ndarray) -> list[tuple[float, str]]:
        figures = [average_precision_score(frauds[span], scores[span]) for span in spans]
        progress(", ".join([learner, *(f"{figure:.3f}" for figure in figures), set_up]))
        return [(figure, set_up) for figure in figures]

    ours = _scores(folder, stream, "disputes", "30d")[test]
    results = {"stream-svm": [judged("stream-svm", "the command", ours)]}
    if peers:
        disputed = payments.disputed(stream, folder)
        features, reported = as_labels_come(disputed), report_times(disputed)
    for peer in peers:
        for hold in _HOLD_DAYS:
            task = Task(features, times, reported, hold * DAY, test, refit_days=3, shortlist=True)
            results.setdefault(peer, []).extend(
                judged(peer, f"{name}, honest after {hold}d", np.array(scores))
                for name, scores in PEERS[peer](task)
            )
    rows = []
    for learner, set_ups in results.items():
        (early, for_early), (late, for_late) = map(max, zip(*set_ups, strict=True))
        rows.append([learner, f"{early:.3f}", f"{late:.3f}", for_early, for_late])
    head = ["Learner", "Days 3 to 29", "Last three weeks", "Best set-up early", "Best set-up late"]
    return table("Average precision with varied delays", head, rows)


def fixed_delay(folder: Path, stream: list[Payment], peers: list[str]) -> str:
    truth = {row["txn"]: row["fraud"] for row in read_lines(folder / "payments_test.jsonl.gz")}
    test = np.flatnonzero([payment.txn in truth for payment in stream])
    labels = [truth[stream[row].txn] for row in test]

    def judged(learner: str, features: str, set_up: str, scores: list[float]) -> list[str]:
        figures = (measure(labels, scores) for measure in (average_precision_score, roc_auc_score))
        row = [learner, features, *(f"{figure:.3f}" for figure in figures), set_up]
        progress(", ".join(row))
        return row

    ours = _scores(folder, stream, "chargebacks", "7d")[test]
    rows = [judged("stream-svm", "raw", "the command", ours.tolist())]
    times = np.array([payment.at for payment in stream])
    reported = np.where(np.isfinite(report_times(stream)), times + WAIT_SECONDS, np.inf)
    for name, features in feature_sets(stream).items() if peers else ():
        task = Task(features, times, reported, WAIT_SECONDS, test)
        for peer in peers:
            set_ups = [judged(peer, name, *result) for result in PEERS[peer](task)]
            rows.append(max(set_ups, key=lambda row: float(row[2])))
    head = ["Learner", "Features", "Average precision", "AUC", "Best set-up"]
    return table("The test week, with a fixed delay of 7 days", head, rows)


def _scores(folder: Path, stream: list[Payment], labels: str, wait: str) -> np.ndarray:
    inputs = folder / "payments.jsonl.gz", folder / f"{labels}.jsonl.gz"
    return replay([payment.txn for payment in stream], *inputs, payments.fraud_options(wait)).score


_PARTS = {"varied": varied_delays, "fixed": fixed_delay}
_PACKAGES = {"river": "river", "Vowpal Wabbit": "vowpalwabbit", "LightGBM": "lightgbm"}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", type=click.Choice(list(_PARTS)), nargs=-1)
@click.option(
    "--peer", "peers", type=click.Choice(list(PEERS)), multiple=True, help="Only this one."
)
@click.option("--no-peers", is_flag=True, help="Only stream-svm.")
def main(folder: Path, parts: tuple[str, ...], peers: tuple[str, ...], no_peers: bool) -> None:
    """Ranks the payments with stream-svm and each peer, and prints Markdown tables.

    FOLDER holds payments, chargebacks, disputes and payments_test as .jsonl.gz. Every set-up's
    figures go to standard error.
    """
    chosen = [] if no_peers else list(peers or PEERS)
    packages = ["stream-svm", *(_PACKAGES[peer] for peer in chosen)]
    click.echo(f"Measured with {', '.join(f'{name} {version(name)}' for name in packages)}.\n")
    try:
        stream = payments.read(folder)
        for part in parts or _PARTS:
            click.echo(_PARTS[part](folder, stream, chosen))
    except Failed as failure:
        raise click.ClickException(str(failure)) from failure


if __name__ == "__main__":
    main()
