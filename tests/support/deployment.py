"""Reads the deployment files, and runs the tools that go with them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import yaml

from tests.support.kafka import eventually
from tests.support.needs import missing

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def program(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@cache
def compose_config():
    """docker-compose.yml, as `docker compose config` checks and expands it."""
    plugin = ["docker", "compose"]
    has_plugin = (
        shutil.which("docker")
        and subprocess.run([*plugin, "version"], capture_output=True).returncode == 0
    )
    compose = plugin if has_plugin else [program("docker-compose")]
    return json.loads(run(*compose, "config", "--format", "json", cwd=ROOT).stdout)


def manifests(kind):
    """The objects of one kind among those that `kubectl apply -k` would make."""
    folder = DEPLOY / "kubernetes"
    names = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    objects = (each for name in names for each in yaml.safe_load_all((folder / name).read_text()))
    return [each for each in objects if each["kind"] == kind]


def swap(text, replacements):
    """Replaces addresses and paths in one pass, so that no replacement is itself replaced."""
    return re.sub("|".join(map(re.escape, replacements)), lambda m: replacements[m[0]], text)


def environment(settings=None):
    """As in the image: `python` and `stream-svm` are this installation's."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return os.environ | {"PATH": path} | (settings or {})


class Child(NamedTuple):
    process: subprocess.Popen
    output: Path

    def answers(self, url):
        """Whether the address answers 200. Fails at once if the process has ended."""
        assert self.process.poll() is None, self.output.read_text()
        with suppress(OSError):
            return fetch(url)[0] == 200
        return False

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.output.read_text()


@contextmanager
def started(command, settings=None):
    """A command running in the background, killed with its children at the end."""
    with tempfile.NamedTemporaryFile() as output:
        process = subprocess.Popen(
            command, env=environment(settings), stdout=output, stderr=output, process_group=0
        )
        try:
            yield Child(process, Path(output.name))
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            print(Path(output.name).read_text()[-2000:])


def fetch(url, body=None, token=None):
    """The status and text of an answer."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urlopen(Request(url, body, headers), timeout=30) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def until(condition, seconds=180):
    """The first true value of `condition()`, asked at a pace that leaves the CPU to the servers."""
    return eventually(lambda: condition() or time.sleep(0.2), seconds)
