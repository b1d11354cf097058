"""Runs Kafka's Java classes in a JVM that cannot outlive this process."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from stream_svm.broker.jars import jar_folder
from stream_svm.errors import Fatal

# A small heap and only the quick compiler: the JVM shares a laptop with the daemon.
FLAGS = (
    "-Xms128m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)

# The shell becomes the JVM, and leaves a watcher reading our pipe. However this process ends,
# the pipe closes and the watcher kills its process group. Linux's parent-death signal would not
# do: it fires when the starting *thread* ends.
TETHER = 'exec 3<&0; { read -r _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


def command(main_class: str, arguments: Sequence[str]) -> list[str]:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    if java is None:
        where = f"JAVA_HOME ({home})" if home else "PATH"
        raise Fatal(f"Java 17 or later is needed to run Kafka, and there is none in {where}")
    return [java, *FLAGS, "-cp", str(jar_folder() / "*"), main_class, *arguments]


def spawn(main_class: str, arguments: Sequence[str], output: IO[bytes]) -> subprocess.Popen[bytes]:
    """Starts a JVM that is killed when the returned process's `stdin` closes."""
    return subprocess.Popen(
        ["/bin/sh", "-c", TETHER, "sh", *command(main_class, arguments)],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def run_tool(main_class: str, *arguments: str, stdin: bytes = b"", timeout: float = 120) -> bytes:
    """Runs one of Kafka's tools, such as `org.apache.kafka.tools.ConsoleProducer`: its output."""
    tool = main_class.rpartition(".")[2]
    try:
        done = subprocess.run(
            command(main_class, arguments), input=stdin, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise Fatal(f"Kafka's {tool} did not finish within {timeout:g} s") from None
    if done.returncode:
        raise Fatal(f"Kafka's {tool} failed: {cause(done.stdout + done.stderr)}")
    return done.stdout


def cause(output: bytes) -> str:
    """The one line of a JVM's output that best says why it failed."""
    if b"UnsupportedClassVersionError" in output:
        return "this Java is too old; Kafka needs 17 or later"
    lines = output.decode(errors="replace").strip().splitlines() or ["it gave no reason"]
    thrown = [line for line in lines if "Exception" in line and not line.startswith("\t")]
    return (thrown or lines)[-1][:300]
