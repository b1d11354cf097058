"""Remembers the last minutes of the losses, so that the page opens on a curve, not on a dot."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from stream_svm.web.interface import Service

INTERVAL_SECONDS = 1.0
POINTS = 180
PLOTTED = ("step", "recent_hinge_loss", "recent_zero_one_loss", "recent_majority_error")


class Curve:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._points: deque[dict[str, object]] = deque(maxlen=POINTS)

    def points(self) -> list[dict[str, object]]:
        return list(self._points)

    def sample(self) -> None:
        if report := self._service.report():
            point = {key: getattr(report, key) for key in PLOTTED}
            self._points.append({"time": time.time()} | point)

    @contextmanager
    def recording(self) -> Iterator[None]:
        stop = threading.Event()

        def record() -> None:
            while not stop.wait(INTERVAL_SECONDS):
                self.sample()

        threading.Thread(target=record, name="curve", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
