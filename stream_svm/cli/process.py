"""Logging, signals and progress: how a command behaves as a process."""

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_svm.files import Rows

_EXIT_SECONDS = 0.5


class _Formatter(logging.Formatter):
    """One line a record, whatever text users put into the message."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), super().format(record)
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message})
        return f"{time} {level} {printable(message)}"


def start_logging(level: str = "info", format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=format == "json"))
    # Other libraries stay at warning: their debug output may hold settings, and so secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("stream_svm").setLevel(level.upper())


def printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot forge lines or drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def spell_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def stop_on_signals() -> threading.Event:
    """The handlers only ask to stop; the loop ends at a point of its choosing."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


def raise_open_file_limit() -> None:
    """A shell's usual 1,024 would be used up by the caches of four shards."""
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS may refuse.
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def exit_soon() -> None:
    """Python waits for its threads. One that is compiling, or waiting for Kafka, is left behind."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


def interrupt_on_sigterm() -> None:
    """For commands with nothing to commit: SIGTERM ends them as Ctrl-C does, with status 0."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def with_progress(batches: Iterable["Rows"], total: int | None = None) -> Iterator["Rows"]:
    """Shows a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield from batches
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=" rows", unit_scale=True, leave=False) as bar:
        for rows in batches:
            yield rows
            bar.update(len(rows.values))
