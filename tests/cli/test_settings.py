"""Flags, the environment and the TOML file."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from stream_svm.cli import kinds, main
from stream_svm.cli.run import run
from stream_svm.service.metrics import Metrics

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def parse(tmp_path):
    def parse(toml, *flags):
        (tmp_path / "config.toml").write_text(toml)
        return run.make_context("run", ["--config", str(tmp_path / "config.toml"), *flags]).params

    return parse


def test_flags_beat_the_environment_which_beats_the_file(parse, monkeypatch):
    monkeypatch.setenv("STREAM_SVM_NAME", "environment")
    monkeypatch.setenv("STREAM_SVM_OUTPUT", "environment")
    monkeypatch.setenv("STREAM_SVM_TEXT", "subject body")
    given = parse('input = "file"\nname = "file"\noutput = "file"', "--output", "flag")
    assert (given["input"], given["name"], given["output"]) == (("file",), "environment", "flag")
    assert given["text"] == ("subject", "body")


def test_the_file_takes_tomls_own_types(parse):
    given = parse("""
        input = ["a", "b"]
        bootstrap_servers = "kafka:9092"
        lambda = 0.5
        multiclass = true
        label-wait = "1h30m"
        class-weight = { spam = 5 }
        [kafka]
        security.protocol = "SSL"
        "enable.ssl.certificate.verification" = false
    """)
    assert (given["input"], given["bootstrap_servers"]) == (("a", "b"), "kafka:9092")
    assert (given["lam"], given["multiclass"], given["label_wait"]) == (0.5, True, 5400)
    assert given["class_weight"] == ("spam=5",)
    assert given["kafka"] == ("security.protocol=SSL", "enable.ssl.certificate.verification=false")


@pytest.mark.parametrize(
    ("toml", "message"),
    [("lamda = 1", "unknown key 'lamda'"), ("name = [1, 2]", "takes one value"), ("=", "not TOML")],
)
def test_a_mistake_in_the_file_is_named(parse, toml, message):
    with pytest.raises(click.UsageError, match=message):
        parse(toml, "--input", "a")


def test_every_option_of_run_has_its_variable():
    for option in run.params:
        assert option.envvar == "STREAM_SVM_" + option.opts[0][2:].upper().replace("-", "_")


def test_durations():
    texts = ["100ms", "20s", "1.5h", "2d", "1m30s"]
    assert list(map(kinds.duration, texts)) == [0.1, 20, 5400, 172_800, 90]
    for text in ["", "20", "0s", "-1s", "1w", "1e9s"]:
        with pytest.raises(ValueError, match="not a duration"):
            kinds.duration(text)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "stream_svm", "run", "--help"]
    imported = set(
        re.findall(r"\| +(\w+)", subprocess.run(command, capture_output=True, text=True).stderr)
    )
    assert "click" in imported
    assert not imported & {"numpy", "numba", "river", "confluent_kafka", "kafka", "flask"}


def test_the_manual_lists_every_option_and_metric():
    commands = [*main.commands.values(), *main.commands["model"].commands.values()]
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    manual = set(re.findall(r"--\w[\w-]*", (DOCS / "options.md").read_text()))
    assert {flag for flag in flags if flag.startswith("--")} == manual - {"--help", "--version"}

    families = Metrics("name", "client").registry.collect()
    names = {f.name + "_total" * (f.type == "counter") for f in families if "svm" in f.name}
    assert names == set(re.findall(r"`(stream_svm_\w+)`", (DOCS / "metrics.md").read_text()))
