"""Single requests to a cluster, each with a time limit.

`KafkaAdminClient` is not used: it hides why a connection was refused, drops the errors of
DescribeConfigs, and keeps asking a coordinator or a controller that has moved.
"""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from kafka import errors
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from stream_svm.errors import BadUsage, Fatal
from stream_svm.log.cluster import REQUEST_SECONDS, close_promptly
from stream_svm.log.failures import TLS_ADVICE
from stream_svm.log.kafka_python.client import TUNING, translate

Answer = TypeVar("Answer")
Send = Callable[..., Any]
"""`send(request, node=None)` returns the response of that broker, or of any."""


class Admin:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._network = NetworkSelector(client_id=arguments["client_id"])
        try:
            self._manager = KafkaConnectionManager(self._network, **(TUNING | dict(arguments)))
        except ValueError as error:
            self._network.close()
            raise BadUsage(f"--bootstrap-servers takes HOST:PORT: {error}") from error
        self._network.start()

    def bootstrap(self, action: str) -> None:
        """Opens a connection by hand first, because bootstrapping swallows its errors."""
        seeds = [broker.node_id for broker in self._manager.cluster.bootstrap_brokers()]

        async def open_and_close(node: str) -> None:
            (await self._manager.get_connection(node)).close()

        deadline = time.monotonic() + REQUEST_SECONDS
        cause: Exception = TimeoutError()
        while time.monotonic() < deadline:
            for node in seeds:
                try:
                    self._call(REQUEST_SECONDS / len(seeds), open_and_close, node)
                    self._call(REQUEST_SECONDS, self._refresh_brokers)
                    return
                except errors.NodeNotReadyError:
                    pass
                except (errors.KafkaError, OSError) as error:
                    _raise_if_refused(error, action)
                    cause = error
            time.sleep(0.1)
        raise translate(cause, action) from cause

    def ask(self, action: str, requests: Callable[[Send], Answer]) -> Answer:
        """Runs `requests`, and runs it again after each retriable error while time is left."""
        deadline = time.monotonic() + REQUEST_SECONDS

        def send(request: object, node: int | None = None) -> Any:
            return self._call(deadline - time.monotonic(), self._send, request, node)

        while True:
            try:
                return requests(send)
            except (errors.KafkaError, OSError) as error:
                missing = isinstance(error, errors.UnknownTopicOrPartitionError)
                failure = translate(error, action)
                if missing or isinstance(failure, Fatal) or time.monotonic() + 0.2 > deadline:
                    raise failure from error
                time.sleep(0.1)

    def close(self) -> None:
        def release() -> None:
            self._network.run(self._manager.close)
            self._network.close()

        close_promptly(release)

    def _refresh_brokers(self) -> Any:
        return self._manager.bootstrap_async(REQUEST_SECONDS * 1000)

    async def _send(self, request: object, node: int | None) -> Any:
        try:
            return await self._manager.send(request, node, REQUEST_SECONDS * 1000)
        except (errors.KafkaError, OSError):
            self._refresh_brokers()  # The brokers that we know may all have moved.
            raise

    def _call(self, seconds: float, function: Callable[..., object], *arguments: object) -> Any:
        """Runs `function` on the client's I/O thread."""
        outcome: Future[Any] = Future()
        try:
            pending = self._manager.call_soon(function, *arguments)
        except RuntimeError as error:
            raise errors.KafkaConnectionError("the connection is closed") from error
        pending.add_callback(outcome.set_result).add_errback(outcome.set_exception)
        return outcome.result(max(seconds, 0))


def checked(part: Any) -> Any:
    """Returns a part of a response, or raises the error that it holds."""
    if part.error_code:
        raise errors.for_code(part.error_code)(getattr(part, "error_message", None) or "")
    return part


def _raise_if_refused(error: Exception, action: str) -> None:
    if isinstance(failure := translate(error, action), Fatal):
        raise failure from error
    if "[SSL" in str(error):
        raise Fatal(f"cannot {action}: {TLS_ADVICE} ({error})") from error
