"""Fetches Kafka's jars, and runs its Java classes in a JVM that cannot outlive this process."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from filelock import FileLock
from platformdirs import user_cache_path

from stream_svm.errors import Fatal

logger = logging.getLogger(__name__)

POM = Path(__file__).with_name("pom.xml")
DOWNLOAD_SECONDS = 900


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
KILL_WITH_PARENT = (
    'exec 3<&0; { read -r _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
)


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
        ["/bin/sh", "-c", KILL_WITH_PARENT, "sh", *command(main_class, arguments)],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def run_tool(main_class: str, *arguments: str, stdin: bytes = b"", timeout: float = 120) -> bytes:
    """Runs one of Kafka's tools, such as ConsoleProducer, and returns its output."""
    tool = main_class.rpartition(".")[2]
    try:
        done = subprocess.run(
            command(main_class, arguments), input=stdin, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise Fatal(f"Kafka's {tool} did not finish within {timeout:g} s") from None
    if done.returncode:
        raise Fatal(f"Kafka's {tool} failed: {failure_cause(done.stdout + done.stderr)}")
    return done.stdout


def failure_cause(output: bytes) -> str:
    """The line of a JVM's output that best says why it failed."""
    if b"UnsupportedClassVersionError" in output:
        return "this Java is too old; Kafka needs 17 or later"
    lines = output.decode(errors="replace").strip().splitlines() or ["it gave no reason"]
    thrown = [line for line in lines if "Exception" in line and not line.startswith("\t")]
    return (thrown or lines)[-1][:300]


def jar_folder() -> Path:
    """`$KAFKA_HOME/libs`, or else a folder in the user's cache that Maven fills on first use."""
    if home := os.environ.get("KAFKA_HOME"):
        libs = Path(home, "libs").absolute()
        if not any(libs.glob("kafka_*.jar")):
            raise Fatal(f"KAFKA_HOME is set, but {libs} holds no Kafka jars")
        return libs
    digest = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
    folder = user_cache_path("stream-svm") / f"kafka-{digest}"
    try:
        if not folder.is_dir():
            _download_jars(folder)
    except OSError as error:
        raise Fatal(f"cannot keep Kafka's jars in {folder.parent}: {error.strerror}") from error
    return folder


def _download_jars(folder: Path) -> None:
    """The folder appears atomically, even if several processes fetch at once or one is killed."""
    maven = shutil.which("mvn")
    if maven is None:
        raise Fatal("Maven (mvn) is needed to fetch Kafka's jars: install it, or set KAFKA_HOME")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.is_dir():
            return
        logger.info("Fetching Apache Kafka with Maven into %s (first use only)", folder)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            shutil.copy(POM, scratch)
            _run_maven(maven, scratch)
            Path(scratch, "target", "dependency").rename(folder)


def _run_maven(maven: str, project: str) -> None:
    command = [maven, "--batch-mode", "--quiet", "dependency:copy-dependencies"]
    try:
        done = subprocess.run(
            command, cwd=project, capture_output=True, text=True, timeout=DOWNLOAD_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Fatal(f"Maven did not fetch Kafka's jars within {DOWNLOAD_SECONDS} s") from None
    if done.returncode:
        output = (done.stdout + done.stderr).strip()
        found = re.search(r"\[ERROR\] (.+)", output)
        why = found[1] if found else output.partition("\n")[0]
        raise Fatal(f"Maven could not fetch Kafka's jars (or set KAFKA_HOME): {why[:300]}")
