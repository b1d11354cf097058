"""PostgreSQL, Kafka Connect and Apicurio Registry on loopback, each ended when its block ends."""

import os
import shutil
import signal
import subprocess
import tempfile
import urllib.request
import zipfile
from contextlib import contextmanager
from pathlib import Path

from stream_svm.broker import free_port, java
from tests.support.kafka import eventually

HERE = Path(__file__).parent


def maven(folder, pom, *goals):
    shutil.copy(HERE / pom, folder / "pom.xml")
    subprocess.run(["mvn", "--batch-mode", "--quiet", *goals], cwd=folder, check=True)


@contextmanager
def running(command, log):
    """The end of its log is shown if a test fails."""
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT) as process,
    ):
        try:
            yield
        finally:
            process.kill()
            print(log.read_text()[-5000:])


def postgres_program(name):
    """Debian keeps the server's programs off the PATH."""
    folders = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"))), os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed: apt-get install postgresql"
    return found


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._where = ["--host=127.0.0.1", f"--port={self.port}", "--username=postgres"]

    def is_ready(self):
        return not subprocess.run([postgres_program("pg_isready"), "-q", *self._where]).returncode

    def run(self, script):
        """Runs each statement in a transaction of its own, and returns what they print."""
        command = [postgres_program("psql"), "-XqAt", "--set=ON_ERROR_STOP=1", *self._where]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def postgres():
    user = "postgres" if os.geteuid() == 0 else None  # The server does not run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        database, owner = Postgres(), {"user": user, "cwd": folder}
        create = [postgres_program("initdb"), "--auth=trust", "--username=postgres", "--no-sync"]
        subprocess.run([*create, "--encoding=UTF8", folder], check=True, **owner)
        settings = ["--wal_level=logical", "--fsync=off", "--unix_socket_directories="]
        listen = ["--listen_addresses=127.0.0.1", f"--port={database.port}"]
        command = [postgres_program("postgres"), "-D", folder, *settings, *listen]
        with subprocess.Popen(command, **owner) as server:
            try:
                eventually(database.is_ready)
                yield database
            finally:
                server.send_signal(signal.SIGQUIT)


@contextmanager
def connect(folder, broker, connectors):
    """A standalone worker that runs these connectors."""
    maven(folder, "connect.xml", "dependency:copy-dependencies")
    worker = {
        "bootstrap.servers": broker,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "offset.storage.file.filename": folder / "offsets",
        "plugin.discovery": "service_load",
    }
    files = []
    for number, settings in enumerate([worker, *connectors]):
        files.append(file := folder / f"{number}.properties")
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    command = java.command("org.apache.kafka.connect.cli.ConnectStandalone", list(map(str, files)))
    command[command.index("-cp") + 1] = str(folder / "target" / "dependency" / "*")
    with running(command, folder / "connect.log"):
        yield


@contextmanager
def apicurio(folder):
    """Builds and starts a registry that keeps schemas in memory. Yields its Confluent API's URL."""
    maven(folder, "apicurio.xml", "dependency:copy-dependencies")
    [jar] = folder.glob("target/dependency/apicurio-registry-app-*.jar")
    with zipfile.ZipFile(jar) as archive:
        settings = archive.extract("application.properties", folder / "src/main/resources")
    with open(settings, "a") as file:
        file.write("\nquarkus.index-dependency.app.group-id=io.apicurio")
        file.write("\nquarkus.index-dependency.app.artifact-id=apicurio-registry-app\n")
    maven(folder, "apicurio.xml", "package", "quarkus:build")
    url = f"http://127.0.0.1:{(port := free_port())}/apis/ccompat/v6"
    listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    command = ["java", *java.FLAGS, *listen, "-jar", folder / "target/registry-1-runner.jar"]
    with running(command, folder / "registry.log"):
        eventually(lambda: _answers(f"{url}/subjects"), 120)
        yield url


def _answers(url):
    try:
        urllib.request.urlopen(url, timeout=30).close()
    except OSError:
        return False
    return True
