"""PostgreSQL and Kafka Connect on loopback, each ended when its block ends."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from stream_svm.broker import free_port, java
from tests.support.kafka import eventually

POM = Path(__file__).with_name("pom.xml")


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
    """A standalone worker that runs these connectors. It yields the path of its log."""
    fetch = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies"]
    shutil.copy(POM, folder)
    subprocess.run(fetch, cwd=folder, check=True)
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
    with (
        (log := folder / "connect.log").open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT) as process,
    ):
        try:
            yield log
        finally:
            process.kill()
            print(log.read_text()[-5000:])
