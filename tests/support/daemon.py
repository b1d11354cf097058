"""The real command, as a child process."""

import json
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from stream_svm.broker import free_port
from tests.support.kafka import eventually


def cli(*arguments, stdin=None, status=0, env=None):
    """Runs `stream-svm` to its end, and checks its exit status."""
    command = [sys.executable, "-m", "stream_svm", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Process:
    """`stream-svm run` with the given arguments. As a context manager, it never outlives a test."""

    def __init__(self, *arguments, module="stream_svm", env=None):
        self.port = free_port()
        self._output = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        command = [sys.executable, "-m", module, "run", "--http", f"127.0.0.1:{self.port}"]
        self.child = subprocess.Popen(
            [*command, *map(str, arguments)], stdout=self._output, stderr=self._output, env=env
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.logs)

    @property
    def logs(self):
        return Path(self._output.name).read_text()

    def kill(self):
        self.child.kill()
        self.child.wait()

    def stop(self):
        self.child.send_signal(signal.SIGTERM)
        assert self.child.wait(90) == 0, self.logs

    def request(self, path, body=None):
        """The status and the text of the answer; (None, "") if nothing listens yet."""
        url = f"http://127.0.0.1:{self.port}{path}"
        data = None if body is None else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(url, data, timeout=30) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            assert self.child.poll() is None, self.logs
            return None, ""

    def ready(self, seconds=120):
        eventually(lambda: self.request("/readyz")[0] == 200, seconds)
        return self

    def metric(self, name, **labels):
        """The sum of the samples of `stream_svm_NAME` that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.request("/metrics")[1])
            for sample in family.samples
            if sample.name == f"stream_svm_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_for(self, name, value, seconds=120, **labels):
        eventually(lambda: self.metric(name, **labels) >= value, seconds)
