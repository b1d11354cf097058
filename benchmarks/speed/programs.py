"""Starts each program by its name."""

import os
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from benchmarks.children import ROOT, Child, Daemon
from benchmarks.figures import Failed, progress
from benchmarks.workloads import Stream

QUIX_VERSION = "3.28.1"
RELEASE = "6880308"
PROGRAMS = {
    "stream-svm": "stream-svm",
    "kafka-python": "stream-svm on kafka-python",
    "plain": "plain script",
    "tuned": "tuned script",
    "quix": "Quix Streams + river",
    "copy": "copy loop",
    "release": "the last release",
}
_OURS = {"stream-svm": [], "kafka-python": ["--client", "kafka-python"]}


def start(program: str, address: str, name: str, topic: str, workload: Stream) -> Child:
    if program == "release":
        return Daemon(address, name, topic, *workload.options, tree=release_tree())
    if program in _OURS:
        labels = ["--label-input", label_topic(topic)] if workload.label_input else []
        return Daemon(address, name, topic, *_OURS[program], *workload.options, *labels)
    python = quix_python() if program == "quix" else sys.executable
    module = f"benchmarks.speed.peers.{'copy_loop' if program == 'copy' else program}"
    return Child(name, [python, "-m", module, address, name, topic, workload.kind])


def label_topic(topic: str) -> str:
    return f"{topic}.labels"


def release_tree() -> Path:
    """The release's source, from git. It is kept between runs, and so is its compiled code."""
    folder = _cached(f"release-{RELEASE}")
    if not (complete := folder / "complete").exists():
        command = ["git", "archive", RELEASE, "stream_svm"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise Failed(f"git has no release {RELEASE}: {archive.stderr.decode().strip()}")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        complete.touch()
    return folder


def _cached(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stream-svm", name)


@cache
def quix_python() -> str:
    """Quix Streams pins an older confluent-kafka, so it is installed apart, on first use."""
    river = version("river")
    folder = _cached(f"quix-{QUIX_VERSION}-river-{river}-{sys.implementation.cache_tag}")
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
