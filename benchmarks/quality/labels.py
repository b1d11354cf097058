"""`python -m benchmarks.quality.labels FOLDER`: corrections, an attack, and `probability`."""

import random
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from msgspec.json import encode
from sklearn.metrics import roc_auc_score

from benchmarks import payments
from benchmarks.figures import Failed, table
from benchmarks.payments import DAY, Payment
from benchmarks.quality.replay import Predictions, replay
from benchmarks.workloads import read_lines

MINUTE, START = 60, 1_700_000_000
_WRONG_SHARE, _SEEDS = 0.2, (0, 1, 2)
_ATTACK_DAY, _ATTACK_PAYMENTS, _GRACE_MINUTES = 40, 360, 30
_CLICK_RATES, _CLICK_DAYS, _IMPRESSIONS_A_DAY = (0.002, 0.01), 5, 100_000
_TIMES = ("--time-field", "at", "--label-time-field", "at")


def corrections(folder: Path) -> str:
    """An SMS every 10 s, labelled 5 s later. The wrong labels are corrected after ten minutes."""
    messages = read_lines(folder / "sms_spam.jsonl.gz")
    truth, ids = np.array([message["label"] for message in messages]), range(len(messages))
    examples = [
        encode({"id": n, "at": START + 10 * n, "features": messages[n]["features"]}) for n in ids
    ]

    def error(wrong: np.ndarray) -> float:
        options = ["--text", "text", "--label-wait", "1h", *_TIMES]
        scores = replay(ids, examples, corrected_labels(truth, wrong), options).score
        return float(np.mean((scores > 0) != truth))

    clean, rows = error(np.zeros(len(ids), bool)), []
    for seed in _SEEDS:
        found = error(np.random.default_rng(seed).random(len(ids)) < _WRONG_SHARE)
        rows.append([str(seed), f"{found:.2%}", f"{clean:.2%}", f"{found / clean:.2f}"])
    head = ["Seed", "Error", "With clean labels", "Ratio"]
    return table("sms_spam, with a fifth of the labels wrong at first", head, rows)


def corrected_labels(truth: np.ndarray, wrong: np.ndarray) -> list[bytes]:
    first = [(START + 10 * n + 5, n, label) for n, label in enumerate((truth ^ wrong).tolist())]
    second = [(at + 10 * MINUTE, n, 1 - label) for at, n, label in first if wrong[n]]
    return [encode({"id": n, "at": at, "label": label}) for at, n, label in sorted(first + second)]


def attack(folder: Path) -> str:
    """A fraud a minute at one terminal for six hours, each confirmed after ten minutes."""
    stream, rows = payments.read(folder), []
    attacking = attack_on(stream)
    start, end = attacking[0].at, attacking[-1].at
    for name, wait, taught in (
        ("Chargebacks after 7 days", "7d", stream),
        ("Varied delays", "30d", payments.disputed(stream, folder)),
    ):
        both = sorted([p for p in taught if p.at <= end] + attacking, key=lambda p: p.at)
        reported = sorted((p for p in both if p.reported), key=lambda p: p.reported)
        flagged = replay(
            [p.txn for p in both],
            (p.message()[1] for p in both),
            (p.chargeback()[1] for p in reported if p.reported <= end),
            payments.fraud_options(wait, "--threshold", "0.3"),
        ).flagged
        caught = flagged[[p.txn >= attacking[0].txn for p in both]]
        honest = {p.txn for p in stream if p.at >= start and not p.reported}
        rows.append(
            [
                name,
                f"{caught[_GRACE_MINUTES:].mean():.1%}",
                f"{caught.argmax()} min" if caught.any() else "never",
                f"{flagged[[p.txn in honest for p in both]].mean():.2%}",
            ]
        )
    head = ["Other labels", "Flagged after half an hour", "First flag", "Honest ones flagged"]
    return table("An attack on one terminal, with `--threshold 0.3`", head, rows)


def attack_on(stream: list[Payment]) -> list[Payment]:
    """The terminal has had no fraud, and the cards and amounts are those of honest payments."""
    chance, tainted = random.Random(0), {p.terminal for p in stream if p.reported}
    terminal = chance.choice(sorted({p.terminal for p in stream} - tainted))
    start, first_txn = (stream[0].at // DAY + _ATTACK_DAY + 0.5) * DAY, stream[-1].txn + 1
    copied = chance.sample([p for p in stream if not p.reported], _ATTACK_PAYMENTS)
    return [
        Payment(first_txn + n, at := start + n * MINUTE, p.card, terminal, p.amount, at + 600)
        for n, p in enumerate(copied)
    ]


def calibration_on_clicks(_: Path) -> str:
    """Each stream's second row is what a perfect model would get on the same impressions."""
    rows = []
    for rate in _CLICK_RATES:
        impressions, clicks, chances, clicked = click_stream(rate, _CLICK_DAYS * _IMPRESSIONS_A_DAY)
        options = [*("--features-field", ".", *_TIMES, "--label-value", "1", "--label-wait", "1d")]
        options += ["--on-timeout", "0", "--entity", "user", "--entity", "ad", "--entity", "site"]
        ours = replay(range(len(clicked)), impressions, clicks, options)
        first_wait = np.arange(len(clicked)) < _IMPRESSIONS_A_DAY
        for name, found in (("", ours), (", true chances", ours._replace(probability=chances))):
            auc = roc_auc_score(clicked[~first_wait], found.probability[~first_wait])
            title = f"{rate:.1%} clicked{name}, AUC {auc:.3f}"
            rows.append([title, *ratios(found, clicked, first_wait)])
    return _calibration_table("generated clicks, with a wait of a day", rows)


def click_stream(
    rate: float, count: int
) -> tuple[Iterator[bytes], Iterator[bytes], np.ndarray, np.ndarray]:
    """Impressions, clicks, each impression's chance of a click, and whether it has one.

    Delays are lognormal with a median of an hour, and are cut just short of a day.
    """
    rng, odds, fields = np.random.default_rng(0), np.ones(count), []
    for values, spread in ((20_000, 0.7), (300, 0.8), (100, 0.6), (4, 0.4)):
        drawn = (values * rng.random(count) ** 2).astype(int)  # Some are far busier than others.
        odds *= rng.lognormal(0, spread, values)[drawn]
        fields.append(drawn.tolist())
    odds *= rate / odds.mean()
    chances = odds / (1 + odds)
    clicked = rng.random(count) < chances
    times = START + np.arange(count) * DAY // _IMPRESSIONS_A_DAY
    due = times + np.clip(rng.lognormal(np.log(3600), 1.5, count), 1, DAY - MINUTE).astype(int)
    form = b'{"id":%d,"at":%d,"user":"u%d","ad":"a%d","site":"s%d","position":"p%d"}'
    impressions = (form % row for row in zip(range(count), times.tolist(), *fields, strict=True))
    come = np.flatnonzero(clicked & (due <= times[-1]))
    clicks = (b'{"id":%d,"at":%d}' % (n, due[n]) for n in come[due[come].argsort(kind="stable")])
    return impressions, clicks, chances, clicked


def calibration_on_payments(folder: Path) -> str:
    stream, rows = payments.read(folder), []
    times, frauds = np.array([p.at for p in stream]), np.array([bool(p.reported) for p in stream])
    for name, labels, days in (
        ("Chargebacks after 7 days", "chargebacks", 7),
        ("Varied delays, up to 30 days", "disputes", 30),
    ):
        inputs = folder / "payments.jsonl.gz", folder / f"{labels}.jsonl.gz"
        ours = replay([p.txn for p in stream], *inputs, payments.fraud_options(f"{days}d"))
        rows.append([name, *ratios(ours, frauds, times < times[0] + days * DAY)])
    return _calibration_table("payments", rows)


def ratios(found: Predictions, positive: np.ndarray, first_wait: np.ndarray) -> list[str]:
    """Predicted ÷ real positives, and the real ones: in each span, and its top 1% of scores."""
    cells = []
    for span in map(np.flatnonzero, (first_wait, ~first_wait)):
        top = span[np.argsort(-found.score[span], kind="stable")[: len(span) // 100]]
        for rows in (span, top):
            predicted, real = found.probability[rows].sum(), positive[rows].sum()
            cells.append(f"{predicted / real:.2f} ({real:,})" if real else f"{predicted:.1f} ÷ 0")
    return cells


def _calibration_table(title: str, rows: list[list[str]]) -> str:
    head = ["Stream", "First wait", "Its top 1%", "Afterwards", "Its top 1%"]
    return table(f"Predicted ÷ real positives (and the real ones) on {title}", head, rows)


_PARTS = {
    "corrections": corrections,
    "attack": attack,
    "clicks": calibration_on_clicks,
    "payments": calibration_on_payments,
}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("parts", type=click.Choice(list(_PARTS)), nargs=-1)
def main(folder: Path, parts: tuple[str, ...]) -> None:
    """Prints a Markdown table for each part.

    FOLDER holds sms_spam, payments, chargebacks and disputes as .jsonl.gz.
    """
    try:
        for part in parts or _PARTS:
            click.echo(_PARTS[part](folder))
    except Failed as failure:
        raise click.ClickException(str(failure)) from failure


if __name__ == "__main__":
    main()
