"""Starting without machine code, or without a place to keep it."""

import os
import subprocess
import sys

import pytest

from tests.support.daemon import Process
from tests.support.kafka import eventually

KERNEL = """
from stream_svm.compiled.jit import entry_point

@entry_point
def twice(number):
    return 2 * number
"""
# Permissions do not bind root, so the folders refuse as those of a read-only file system do.
CALLER = """
import logging, os, sys, tempfile

def refuse(*_, **__):
    raise OSError(30, "Read-only file system")

if sys.argv[1] == "read-only":
    os.makedirs = tempfile.TemporaryFile = os.replace = refuse
logging.basicConfig(level="INFO")
from package.kernel import twice
print(twice(21))
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "kernel.py").write_text(KERNEL)
    env = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def call(mode):
        command = [sys.executable, "-B", "-c", CALLER, mode]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.stdout == "42\n", done.stderr
        return done.stderr

    return call


def test_it_compiles_without_a_writable_cache_and_reads_one_that_is_filled(call):
    said = call("read-only")
    assert "Compiling" in said
    assert "NUMBA_CACHE_DIR" in said
    assert "NUMBA_CACHE_DIR" not in call("writable")
    assert call("read-only") == ""


def test_a_first_start_says_that_it_compiles_and_a_stop_does_not_wait(cluster, events, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with Process(*cluster, "--input", events, env=env) as daemon:
        eventually(lambda: "Compiling" in daemon.logs and "Serving" in daemon.logs, 60)
        eventually(lambda: "compiling" in daemon.request("/readyz")[1])
        daemon.stop()
    assert not list(tmp_path.rglob("kernel.*")), "it waited until the model was compiled"
