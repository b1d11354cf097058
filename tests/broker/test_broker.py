"""The local broker. A restart on the same data is tested in tests/log/test_outage.py."""

import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from stream_svm.broker import Broker, java
from stream_svm.errors import Fatal
from tests.support.kafka import eventually, require_kafka

LAUNCH_FROM_A_THREAD = """
import pathlib, sys, threading
from stream_svm.broker import Broker

broker = Broker(pathlib.Path(sys.argv[1]))
thread = threading.Thread(target=broker.launch)
thread.start()
thread.join()
broker.wait_until_ready()
print(broker.pid, flush=True)
sys.stdin.read()
"""


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_jvm_outlives_the_thread_that_started_it_but_not_the_process(tmp_path):
    require_kafka()
    command = [sys.executable, "-c", LAUNCH_FROM_A_THREAD, tmp_path / "données brutes"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        jvm = psutil.Process(int(parent.stdout.readline()))
        family = [jvm, *jvm.children(recursive=True)]
        assert running(jvm)
        parent.kill()
    eventually(lambda: not any(map(running, family)))


def test_it_listens_on_loopback_only(broker):
    sockets = psutil.Process(broker.pid).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(Fatal, match=f"127.0.0.1:{port} .*in use.*another port"):
            Broker(tmp_path, port).start()


def test_a_folder_in_use_is_refused(broker):
    with pytest.raises(Fatal, match="another broker is using"):
        Broker(broker.data).start()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Fatal, match=r"cannot keep Kafka's data in .*file"):
        Broker(tmp_path / "file" / "data").start()


def test_a_property_that_kafka_refuses_is_named_in_one_line(tmp_path):
    require_kafka()
    with pytest.raises(Fatal, match=r"\A[^\n]*num\.partitions[^\n]*\Z"):
        Broker(tmp_path, 0, {"num.partitions": "many"}).start()


class TestFindingJavaAndTheJars:
    @pytest.fixture(autouse=True)
    def bare_machine(self, monkeypatch, tmp_path):
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(java, "user_cache_path", lambda _: tmp_path / "cache")
        monkeypatch.delenv("JAVA_HOME", raising=False)
        monkeypatch.delenv("KAFKA_HOME", raising=False)

    @pytest.fixture
    def install(self, tmp_path):
        def program(name, script):
            (tmp_path / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
            (tmp_path / name).chmod(0o755)

        return program

    def test_no_java(self, tmp_path):
        with pytest.raises(Fatal, match="Java 17 or later is needed"):
            Broker(tmp_path / "data").start()

    def test_no_maven(self):
        with pytest.raises(Fatal, match=r"Maven .* or set KAFKA_HOME"):
            java.jar_folder()

    def test_an_old_java(self, install, tmp_path):
        install("mvn", "mkdir -p target/dependency")
        install("java", "echo java.lang.UnsupportedClassVersionError: kafka/Kafka; exit 1")
        with pytest.raises(Fatal, match="too old"):
            Broker(tmp_path / "data").start()

    def test_kafka_home_needs_no_maven(self, monkeypatch, tmp_path):
        monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
        with pytest.raises(Fatal, match="holds no Kafka jars"):
            java.jar_folder()
        (tmp_path / "libs").mkdir()
        (tmp_path / "libs" / "kafka_2.13-4.0.0.jar").touch()
        assert java.jar_folder() == tmp_path / "libs"

    def test_only_a_whole_download_is_kept(self, install):
        fetch = "mkdir -p target/dependency; touch target/dependency/"
        install("mvn", f"{fetch}half.jar; echo '[ERROR] No route'; echo '[ERROR] Help'; exit 1")
        with pytest.raises(Fatal, match=r"could not fetch.*No route\Z"):
            java.jar_folder()
        install("mvn", f"{fetch}whole.jar")
        folder = java.jar_folder()
        install("mvn", "exit 1")
        assert java.jar_folder() == folder
        assert [jar.name for jar in folder.iterdir()] == ["whole.jar"]
