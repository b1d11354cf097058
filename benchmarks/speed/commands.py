"""The benchmarks that time a whole command, start-up included."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmarks.children import ROOT, STREAM_SVM
from benchmarks.figures import Failed
from benchmarks.speed.results import Results, Sample
from benchmarks.workloads import Workload

_REPLAY_ROWS = 1_000_000
_VW = "import sys, pylibvw; vw = pylibvw.vw(sys.argv[1:]); vw.run_parser(); vw.finish()"
"""The native library alone: the Python package around it spends a second importing others."""


def replay(results: Results, workload: Workload, repeats: int, scale: float) -> None:
    """Both read the same numeric rows from a text file, and write a prediction for each."""
    rows = round(_REPLAY_ROWS * scale)
    with tempfile.TemporaryDirectory(prefix="stream-svm-benchmark-") as folder:
        ours, theirs, output = (Path(folder, name) for name in ("in.jsonl", "in.vw", "out"))
        commands = {
            "stream-svm": [*STREAM_SVM, "replay", str(ours), "--predictions", str(output)],
            "vw": [
                *(sys.executable, "-c", _VW, "--quiet", "--loss_function", "hinge"),
                *("--data", str(theirs), "--predictions", str(output)),
            ],
        }
        _write(workload, 1000, ours, theirs)
        for command in commands.values():
            _timed(command)  # Fills the caches, the compiler's among them.
        _write(workload, rows, ours, theirs)
        for name, command in list(commands.items()) * repeats:
            output.unlink()
            sample = _timed(command)
            if (written := output.read_bytes().count(b"\n")) != rows:
                raise Failed(f"{name} wrote {written} predictions for {rows} rows.")
            results.add("replay", name, sample | {"rows": rows})


def start_up(results: Results, repeats: int) -> None:
    commands = {
        "stream-svm": [*STREAM_SVM, "--help"],
        "river": [sys.executable, "-c", "import river.drift"],
    }
    for command in commands.values():
        _timed(command)
    for name, command in list(commands.items()) * repeats:
        results.add("help", name, _timed(command))


def _vw_line(id: int, features: str, label: int) -> str:
    """The tag puts the id beside each prediction, as stream-svm does."""
    return f"{1 if label else -1} '{id}| {features}\n"


def _write(workload: Workload, rows: int, ours: Path, theirs: Path) -> None:
    with ours.open("wb") as file:
        file.writelines(value + b"\n" for _, value in workload.messages(range(rows)))
    decoded = (msgspec.json.decode(features) for features, _ in workload.rows)
    texts = [" ".join(f"{name}:{value}" for name, value in x.items()) for x in decoded]
    with theirs.open("w") as file:
        file.writelines(_vw_line(n, texts[n % len(texts)], workload.row(n)[1]) for n in range(rows))


def _timed(command: Sequence[str]) -> Sample:
    cpu, began = _children_cpu(), time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise Failed(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return {"seconds": time.monotonic() - began, "cpu_seconds": _children_cpu() - cpu}


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
