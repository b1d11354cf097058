"""Starts each program by its name."""

import os
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from benchmarks.children import Child, Daemon
from benchmarks.figures import Failed, progress
from benchmarks.workloads import Workload

QUIX_VERSION = "3.28.1"
PROGRAMS = {
    "stream-svm": "stream-svm",
    "kafka-python": "stream-svm on kafka-python",
    "plain": "plain script",
    "tuned": "tuned script",
    "quix": "Quix Streams + river",
    "copy": "copy loop",
}
_OURS = {"stream-svm": [], "kafka-python": ["--client", "kafka-python"]}


def start(program: str, address: str, name: str, topic: str, workload: Workload) -> Child:
    if program in _OURS:
        return Daemon(address, name, topic, *_OURS[program], *workload.options)
    python = quix_python() if program == "quix" else sys.executable
    module = f"benchmarks.speed.peers.{'copy_loop' if program == 'copy' else program}"
    return Child(name, [python, "-m", module, address, name, topic, workload.kind])


@cache
def quix_python() -> str:
    """Quix Streams pins an older confluent-kafka, so it is installed apart, on first use."""
    river = version("river")
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    name = f"quix-{QUIX_VERSION}-river-{river}-{sys.implementation.cache_tag}"
    folder = Path(home, "stream-svm", name)
    python, complete = str(folder / "bin" / "python"), folder / "complete"
    if not complete.exists():
        progress(f"Installing Quix Streams in {folder}")
        packages = f"quixstreams=={QUIX_VERSION}", f"river=={river}"
        for command in (
            [sys.executable, "-m", "venv", "--clear", str(folder)],
            [python, "-m", "pip", "install", "--quiet", *packages],
        ):
            if subprocess.run(command, stdout=sys.stderr).returncode:
                raise Failed(f"Could not install Quix Streams in {folder}.")
        complete.touch()
    return python
