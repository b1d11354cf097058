"""The programs under measurement, as child processes. Memory is read from Linux's /proc."""

import ctypes
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.figures import Failed
from stream_svm.broker import free_port

ROOT = Path(__file__).parent.parent
STREAM_SVM = (sys.executable, "-m", "stream_svm")
PATIENCE_SECONDS = 180


class Child:
    """A program that writes to the topic NAME.predictions. It is killed on leaving a `with`.

    It imports its packages from `tree`.
    """

    def __init__(self, name: str, command: Sequence[str], tree: Path = ROOT) -> None:
        self.name, self.output = name, f"{name}.predictions"
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.process = subprocess.Popen(command, stdout=self._log, stderr=self._log, cwd=tree)
        self._proc = Path("/proc", str(self.process.pid))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._log.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def cpu_seconds(self) -> float:
        """User and system time of all threads, from the process's own clock: /proc counts ticks."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)):
            raise Failed(f"{self.name} has ended.")
        return time.clock_gettime(clock.value)

    def resident_mb(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def peak_mb(self) -> float:
        """The most resident memory since the start, or since `reset_peak`."""
        kibibytes = (self._proc / "status").read_text().partition("VmHWM:")[2].split()[0]
        return int(kibibytes) * 1024 / 1e6

    def reset_peak(self) -> None:
        (self._proc / "clear_refs").write_text("5")

    def until(self, done: Callable[[], object], doing: str, pause: float = 0.02) -> None:
        """Waits for `done`, and fails with the program's last words if it dies or stalls."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not done():
            if self.process.poll() is not None or time.monotonic() > deadline:
                words = Path(self._log.name).read_text(errors="replace")[-2000:]
                raise Failed(f"{self.name} did not {doing}. It last said:\n{words}")
            time.sleep(pause)


class Daemon(Child):
    """`stream-svm run`, with its defaults but for `options`."""

    def __init__(
        self,
        address: str,
        name: str,
        topic: str,
        *options: str,
        output: str | None = None,
        tree: Path = ROOT,
    ) -> None:
        self.http = f"127.0.0.1:{free_port()}"
        where = ["--bootstrap-servers", address, "--name", name, "--http", self.http]
        where += ["--input", topic, *(["--output", output] if output else [])]
        super().__init__(name, [*STREAM_SVM, "run", *where, *options], tree)
        self.output = output or self.output

    def ready(self) -> Self:
        self.until(lambda: self._get("/readyz"), "become ready", pause=0.05)
        return self

    def not_ready(self) -> str:
        """Why not, or nothing if it is ready."""
        try:
            with urllib.request.urlopen(f"http://{self.http}/readyz", timeout=30):
                return ""
        except urllib.error.HTTPError as error:
            return error.read().decode()
        except OSError as error:
            return str(error)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of `stream_svm_NAME` that have these labels."""
        families = text_string_to_metric_families(self._get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        samples = (sample for sample in samples if labels.items() <= sample.labels.items())
        return sum(sample.value for sample in samples if sample.name == f"stream_svm_{name}")

    def reaches(self, name: str, value: float) -> None:
        self.until(lambda: self.metric(name) == value, f"reach {name} = {value}", pause=0.1)

    def _get(self, path: str) -> str:
        """Empty unless the answer is 200."""
        try:
            with urllib.request.urlopen(f"http://{self.http}{path}", timeout=30) as answer:
                return answer.read().decode()
        except OSError:
            return ""
