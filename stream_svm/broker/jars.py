"""Where Kafka's jars come from: `$KAFKA_HOME/libs`, or Maven, once, into the user's cache."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from stream_svm.errors import Fatal

logger = logging.getLogger(__name__)

POM = Path(__file__).with_name("pom.xml")
DOWNLOAD_SECONDS = 900


def jar_folder() -> Path:
    """The folder that holds Kafka's jars, which are fetched if they are not there yet."""
    if home := os.environ.get("KAFKA_HOME"):
        libs = Path(home, "libs").absolute()
        if not any(libs.glob("kafka_*.jar")):
            raise Fatal(f"KAFKA_HOME is set, but {libs} holds no Kafka jars")
        return libs
    digest = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
    folder = user_cache_path("stream-svm") / f"kafka-{digest}"
    try:
        if not folder.is_dir():
            _fill(folder)
    except OSError as error:
        raise Fatal(f"cannot keep Kafka's jars in {folder.parent}: {error.strerror}") from error
    return folder


def _fill(folder: Path) -> None:
    """The folder appears whole or not at all, however many processes want it or are killed."""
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
        cause = found[1] if found else output.partition("\n")[0]
        raise Fatal(f"Maven could not fetch Kafka's jars (or set KAFKA_HOME): {cause[:300]}")
