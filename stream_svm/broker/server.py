"""One Kafka node, both broker and controller, kept in one folder."""

import base64
import json
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock, Timeout

from stream_svm.broker import java
from stream_svm.errors import Fatal, StreamSVMError
from stream_svm.log.connect import connect

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 15


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


class Quorum(NamedTuple):
    """What the nodes of one cluster agree on. Node n's controller listens on `ports[n]`."""

    cluster_id: str
    ports: tuple[int, ...]

    @classmethod
    def of(cls, nodes: int) -> Self:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).rstrip(b"=").decode()
        return cls(cluster_id, tuple(free_port() for _ in range(nodes)))


class Broker:
    """Port 0 picks a free port. `properties` are laid over the broker's configuration.

    `listeners` adds ports by listener name, such as {"SSL": 9093}. For a cluster, give each node
    the same `quorum` and its own `node`, then `launch` them all before any `wait_until_ready`.
    """

    def __init__(
        self,
        data: Path,
        port: int = 0,
        properties: Mapping[str, str] | None = None,
        *,
        listeners: Mapping[str, int] | None = None,
        quorum: Quorum | None = None,
        node: int = 0,
    ) -> None:
        self.data = data.absolute()
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.output = self.data / "server.log"
        self._properties = properties or {}
        self._listeners = {"PLAINTEXT": self.port, **(listeners or {})}
        self._quorum = quorum
        self._node = node
        self._lock = FileLock(self.data / "lock", timeout=0, thread_local=False)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int | None:
        """The JVM's process id, or None if it is not running."""
        process = self._process
        return process.pid if process and process.poll() is None else None

    def start(self) -> None:
        """Returns once transactions work. Topics left in the folder by an earlier run are kept."""
        self.launch()
        try:
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def launch(self) -> None:
        for port in self._listeners.values():
            _require_free(port)
        try:
            self._lock.acquire()
            self._process = self._spawn()
        except Timeout:
            raise Fatal(f"another broker is using the folder {self.data}") from None
        except OSError as error:
            raise Fatal(f"cannot keep Kafka's data in {self.data}: {error.strerror}") from error
        finally:
            if self._process is None:
                self._lock.release()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._ready():
            if self.pid is None:
                cause = java.failure_cause(self.output.read_bytes())
                raise Fatal(f"Kafka stopped while starting: {cause} (see {self.output})")
            if time.monotonic() > deadline:
                raise Fatal(f"Kafka did not start within {START_SECONDS} s (see {self.output})")
            time.sleep(0.1)

    def stop(self) -> None:
        """Asks Kafka to shut down cleanly, and kills it if it does not."""
        try:
            if self._process:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None
            self._lock.release(force=True)

    def _spawn(self) -> subprocess.Popen[bytes]:
        quorum = self._quorum or Quorum.of(1)
        file = self.data / "server.properties"
        settings = {**self._configuration(quorum), **self._properties}
        file.write_text("".join(f"{key}={_escape(value)}\n" for key, value in settings.items()))
        if not (self.data / "topics" / "meta.properties").exists():
            cluster = f"--cluster-id={quorum.cluster_id}"
            java.run_tool("kafka.tools.StorageTool", "format", cluster, f"--config={file}")
        with self.output.open("wb") as output:
            return java.spawn("kafka.Kafka", [str(file)], output)

    def _configuration(self, quorum: Quorum) -> dict[str, str]:
        nodes = len(quorum.ports)
        replicas = str(min(nodes, 3))
        in_sync = str(min(nodes, 3) // 2 + 1)
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self._listeners.items())
        voters = ",".join(f"{node}@{HOST}:{port}" for node, port in enumerate(quorum.ports))
        return {
            "process.roles": "broker,controller",
            "node.id": str(self._node),
            "log.dirs": str(self.data / "topics"),
            "listeners": f"{listeners},CONTROLLER://{HOST}:{quorum.ports[self._node]}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in self._listeners)]
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": voters,
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": "1",
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": "1",
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            # After a kill, a node cannot register again until its old session has run out.
            "broker.heartbeat.interval.ms": "500",
            "broker.session.timeout.ms": "4000",
            "log.cleaner.dedupe.buffer.size": str(8 * 1024 * 1024),
        }

    def _ready(self) -> bool:
        """Whether the group and transaction coordinators answer. Each makes its topic on first use.

        This uses kafka-python, as librdkafka waits out its timeout if there is no coordinator yet.
        """
        try:
            socket.create_connection((HOST, self.port), timeout=1).close()
            with closing(connect(self.address, "kafka-python", {})) as log:
                log.members("stream-svm-broker-probe")
                log.writer(f"stream-svm-broker-probe-{self._node}").close()
        except (OSError, StreamSVMError):
            return False
        return True


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise Fatal(f"cannot listen on {HOST}:{port} ({cause}): choose another port") from error


def _escape(value: str) -> str:
    """Java reads a properties file as Latin-1, with the escapes that JSON has."""
    return json.dumps(value)[1:-1]
