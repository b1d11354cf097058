"""Reads the deployment files, and runs the tools that go with them."""

import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

import yaml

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
