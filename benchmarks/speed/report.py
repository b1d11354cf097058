"""Results as Markdown and as a plot. `python -m benchmarks.speed.report FILE` redraws both."""

import sys
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.figures import number, spread, table
from benchmarks.speed.programs import PROGRAMS
from benchmarks.speed.results import LATENCY_RATE, WORKLOADS, Results, Verdict

_NAMES = PROGRAMS | {"vw": "Vowpal Wabbit", "river": "`import river.drift`"}
_FIGURES = {
    "cpu_us": "CPU, µs a message",
    "per_second": "Messages a second",
    "peak_mb": "Peak memory, MB",
    "messages": "Messages a run",
    "error_percent": "Error, %",
    "features": "Model features",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "requests": "Requests a run",
    "rows": "Rows",
    "seconds": "Wall time, s",
    "cpu_seconds": "CPU, s",
    "core_percent": "CPU, % of a core",
}
_BACKLOG = ("cpu_us", "per_second", "peak_mb", "messages", "error_percent")
_PARTS = {
    **{workload: (workload, _BACKLOG) for workload in WORKLOADS},
    "fraud": ("The fraud command, and a plain model on the same payments", _BACKLOG),
    "predict": (
        "`/predict` from one client, during a backlog of elec2",
        ("p50_ms", "p99_ms", "requests", "per_second"),
    ),
    "latency": (
        f"From input to committed prediction, at {LATENCY_RATE:,} a second",
        ("p50_ms", "p99_ms"),
    ),
    "replay": ("From file to file", ("seconds", "cpu_seconds", "rows")),
    "messages": ("Ten times the messages", _BACKLOG),
    "features": ("Ten times the model's features", (*_BACKLOG, "features")),
    "interactions": ("With and without `--interactions`", _BACKLOG),
    "idle": ("Idle", ("core_percent",)),
    "help": ("Starting up: `--help`", ("seconds",)),
}
_RATIOS = (
    ("tuned", "kafka-python"),
    ("kafka-python", "copy"),
    ("kafka-python", "stream-svm"),
    ("tuned", "stream-svm"),
    ("stream-svm", "copy"),
    ("plain", "stream-svm"),
    ("quix", "stream-svm"),
    ("stream-svm", "release"),
)
_PANELS = {
    **{workload: (workload, "cpu_us") for workload in WORKLOADS},
    "predict": ("/predict p99, ms", "p99_ms"),
}
_PANELS_A_ROW = 4
_COLOURS = ("#0b5cad", "#7fb2e5", "#c4452d", "#e8a33d", "#8a63b8", "#999999", "#3d9970")


def publish(path: Path) -> None:
    """Prints the tables of a results file, and puts them and the plot beside it."""
    results = msgspec.json.decode(path.read_bytes(), type=Results)
    text = markdown(results)
    print(text)
    path.with_suffix(".md").write_text(text)
    if results.samples.keys() & _PANELS:
        plot(results, path.with_suffix(".svg"))


def markdown(results: Results) -> str:
    setting = "".join(f"- {name}: {value}\n" for name, value in results.setting.items())
    parts = [_part(results, part) for part in _PARTS if part in results.samples]
    head = ["Part", "Figure", "Of", "Measured", "Target", "Met"]
    verdicts = [table("Targets", head, map(_verdict, results.verdicts))] if results.verdicts else []
    failures = [f"**Failed:** {failure}\n" for failure in results.failures]
    return "\n".join([setting, *parts, *_ratios(results), *verdicts, *failures])


def _part(results: Results, part: str) -> str:
    title, figures = _PARTS[part]
    rows = [
        [_NAMES.get(program, program), *(_cell(results.values(part, program, f)) for f in figures)]
        for program in results.samples[part]
    ]
    return table(title, ["Median (range)", *map(_FIGURES.get, figures)], rows)


def _ratios(results: Results) -> list[str]:
    """One table across the workloads, if any pair of programs ran."""
    workloads = [workload for workload in WORKLOADS if workload in results.samples]
    rows = []
    for sides in _RATIOS:
        ratios = [results.ratio(workload, "cpu_us", *sides) for workload in workloads]
        if any(ratios):
            rows.append([_divided(*sides), *(number(ratio) if ratio else "" for ratio in ratios)])
    return [table("Ratios", ["CPU a message", *workloads], rows)] if rows else []


def _divided(*sides: str | None) -> str:
    return " ÷ ".join(_NAMES.get(side, side) for side in sides if side)


def _cell(values: list[float]) -> str:
    return spread(values[:1] if len(set(values)) == 1 else values)


def _verdict(verdict: Verdict) -> list[str]:
    target = verdict.target
    sides = _divided(target.above, target.below)
    bound = f"{'≥' if target.at_least else '≤'} {target.bound:.3g}"
    met = "yes" if verdict.met else "**no**"
    return [target.part, _FIGURES[target.figure], sides, number(verdict.value), bound, met]


def plot(results: Results, path: Path) -> None:
    """A panel for each part, on its own linear scale. Whiskers span the repeats."""
    from matplotlib.figure import Figure

    parts = [part for part in _PANELS if part in results.samples]
    programs = [p for p in PROGRAMS if any(p in results.samples[part] for part in parts)]
    colours = dict(zip(PROGRAMS, _COLOURS, strict=True))
    rows, columns = -(-len(parts) // _PANELS_A_ROW), min(len(parts), _PANELS_A_ROW)
    figure = Figure(figsize=(2.2 + 1.9 * columns, 0.3 + 2.3 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for spare in panels[len(parts) :]:
        spare.set_visible(False)
    for panel, part in zip(panels, parts, strict=False):
        title, measure = _PANELS[part]
        for program in results.samples[part]:
            values = results.values(part, program, measure)
            middle = median(values)
            whiskers = [[middle - min(values)], [max(values) - middle]]
            bar = panel.barh(programs.index(program), middle, xerr=whiskers, color=colours[program])
            panel.bar_label(bar, [number(middle)], padding=3, fontsize=9)
        panel.set(title=title, xticks=[], xmargin=0.4)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.tick_params(left=False)
    panels[0].set_yticks(range(len(programs)), [PROGRAMS[program] for program in programs])
    panels[0].invert_yaxis()
    figure.supxlabel(
        "CPU per message in µs, unless a panel says otherwise (less is better)", fontsize=10
    )
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
