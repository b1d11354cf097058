"""Runs the routes on background threads for the length of a `with` block."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask
from prometheus_client import CollectorRegistry
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server

from stream_svm.errors import Fatal
from stream_svm.service.priority import Priority
from stream_svm.web.bodies import MAX_BODY_BYTES
from stream_svm.web.interface import Service
from stream_svm.web.readings import Readings
from stream_svm.web.routes import make_app

POLL_SECONDS = 5
SHUTDOWN_SECONDS = 1


@contextmanager
def serving(
    service: Service, registry: CollectorRegistry, address: tuple[str, int], token: str | None
) -> Iterator[tuple[str, int]]:
    """Serves on `address` and yields the address bound, which differs when the port is 0."""
    readings = Readings(service, registry)
    app = make_app(service, registry, readings, token)
    with (
        _listen(address) as listener,
        _answering(app, listener, service.priority),
        readings.recording(),
    ):
        yield listener.getsockname()[:2]


def url(address: tuple[str, int]) -> str:
    host, port = address
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _listen(address: tuple[str, int]) -> socket.socket:
    host, port = address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        raise Fatal(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another address with --http."
        ) from None


def _channel_with(priority: Priority) -> type[HTTPChannel]:
    class Channel(HTTPChannel):
        """A connection, whose requests have priority from their first byte to their answer."""

        def received(self, data: bytes) -> bool:
            priority.begin_request()
            return super().received(data)

        def service(self) -> None:
            super().service()
            priority.end_request()

    return Channel


@contextmanager
def _answering(app: Flask, listener: socket.socket, priority: Priority) -> Iterator[None]:
    # A request waiting for a free thread is ordinary, but waitress warns of each one.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    channels: dict[int, Any] = {}
    server: Any = create_server(
        app,
        map=channels,
        sockets=[listener],
        ident="stream-svm",
        log_socket_errors=False,
        # Between the two limits the routes explain the refusal; past this one it is not even read.
        max_request_body_size=4 * MAX_BODY_BYTES,
    )
    server.channel_class = _channel_with(priority)
    stop = threading.Event()

    def run() -> None:  # waitress's own loop ends only with the process.
        while not stop.is_set():
            wasyncore.loop(POLL_SECONDS, use_poll=True, map=channels, count=1)

    loop = threading.Thread(target=run, name="http", daemon=True)
    loop.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown(timeout=SHUTDOWN_SECONDS)
        stop.set()
        server.pull_trigger()
        loop.join(SHUTDOWN_SECONDS)
        wasyncore.close_all(channels)
