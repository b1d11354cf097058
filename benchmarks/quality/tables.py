"""Results as Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.quality.measure import Result

_NAMES = {
    "river_hinge": "river hinge",
    "river_logistic": "river logistic",
    "river_pa": "river PA",
    "river_alma": "river ALMA",
    "river_softmax": "river softmax",
    "vw_hinge": "VW hinge",
    "vw_logistic": "VW logistic",
}
_NONLINEAR = {
    "vw_pairs": "VW pairs",
    "river_tree": "river tree",
    "river_forest": "river forest",
    "lightgbm": "LightGBM",
}


def interactions(pairs: Sequence[Sequence[Result]]) -> str:
    """Each pair is a stream's result without `--interactions`, and with it."""
    rows = []
    for without, result in pairs:
        errors = [without.error, result.error, without.best_peer]
        errors += [result.peers[peer] for peer in _NONLINEAR]
        cells = [("**{:.2f}**" if e == min(errors) else "{:.2f}").format(100 * e) for e in errors]
        rows.append([result.stream.replace("|", r"\|"), *cells])
    means = [geometric_mean(pair[1].ratio(pair[i].error) for pair in pairs) for i in range(2)]
    blanks = [""] * (1 + len(_NONLINEAR))
    rows.append(["÷ best peer's, geometric mean", *(f"{mean:.3f}" for mean in means), *blanks])
    head = ["Error, %", "stream-svm", "`--interactions`", "Best linear peer", *_NONLINEAR.values()]
    return _table(head, rows)


def section(results: Sequence[Result], delay: int) -> str:
    title = f"Labels delayed by {delay} rows" if delay else "Labels immediate"
    ordered = sorted(results, key=lambda result: result.multiclass)
    return "\n\n".join([f"### {title}", _summary(ordered), _errors(ordered)])


def _summary(results: Sequence[Result]) -> str:
    """Each learner's error ÷ the best peer's, over the binary and over the multiclass streams."""
    rows = []
    for kind, multiclass in (("binary", False), ("multiclass", True)):
        group = [result for result in results if result.multiclass == multiclass]
        if group:
            ratios = [[result.ratio(result.error) for result in group]] + [
                [result.ratio(result.peers[peer]) for result in group if peer in result.peers]
                for peer in _NAMES
            ]
            for name, statistic in (("geometric mean", geometric_mean), ("worst", max)):
                cells = [f"{statistic(column):.3f}" if column else "" for column in ratios]
                rows.append([f"{len(group)} {kind}, {name}", f"**{cells[0]}**", *cells[1:]])
    return _table(["Error ÷ best peer's", "stream-svm", *_NAMES.values()], rows)


def _errors(results: Sequence[Result]) -> str:
    head = ["Error, %", "Rows", "stream-svm", "÷ best peer", "ECE", *_NAMES.values()]
    return _table([*head, "Majority", "Last label"], [_row(result) for result in results])


def _row(result: Result) -> list[str]:
    lowest = min(result.error, result.best_peer, result.majority, result.last_label)

    def percent(error: float | None) -> str:
        text = "" if error is None else f"{100 * error:.2f}"
        return f"**{text}**" if error == lowest else text

    return [
        result.stream.replace("|", r"\|"),
        f"{result.rows:,}",
        percent(result.error),
        f"{result.ratio(result.error):.3f}",
        f"{result.calibration_error:.3f}",
        *(percent(result.peers.get(peer)) for peer in _NAMES),
        percent(result.majority),
        percent(result.last_label),
    ]


def _table(head: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *rows))
