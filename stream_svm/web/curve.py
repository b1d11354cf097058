"""Remembers the last minutes of the losses, so that the page opens on a curve, not on a dot."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from stream_svm.web.interface import Service

INTERVAL_SECONDS = 1.0
POINTS = 180
SHARE_OF_A_CORE = 0.005
"""Describing a very large model takes longer, so it is sampled less often."""
PLOTTED = ("step", "recent_hinge_loss", "recent_zero_one_loss", "recent_majority_error")


class Curve:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._points: deque[dict[str, object]] = deque(maxlen=POINTS)

    def points(self) -> list[dict[str, object]]:
        return list(self._points)

    def sample(self) -> None:
        if model := self._service.describe():
            self._points.append({"time": time.time()} | {key: model[key] for key in PLOTTED})

    @contextmanager
    def recording(self) -> Iterator[None]:
        stop = threading.Event()

        def record() -> None:
            cost = 0.0
            while not stop.wait(max(INTERVAL_SECONDS, cost / SHARE_OF_A_CORE)):
                began = time.thread_time()
                self.sample()
                cost = time.thread_time() - began

        threading.Thread(target=record, name="curve", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
