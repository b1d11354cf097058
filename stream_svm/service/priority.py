"""Lets HTTP requests go ahead of a backlog, with which they share one interpreter."""

import math
import sys
import threading
import time
from collections.abc import Callable

LONGEST_WAIT_SECONDS = 0.02
RECENT_SECONDS = 1.0
_TURN_SECONDS = 0.001
"""How long a thread waits to claim the interpreter. Python's 5 ms would be most of an answer."""


class Priority:
    """The server says when a request begins and ends, and the main loop gives way in between.

    The loop waits no longer than it has worked, so any load leaves it half of the time.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._answered = clock, threading.Event()
        self._answered.set()
        self._predicted = -math.inf
        self._resumed, self._allowance = clock(), 0.0

    def begin_request(self) -> None:
        self._answered.clear()

    def end_request(self) -> None:
        self._answered.set()

    def note_prediction(self) -> None:
        self._predicted = self._clock()
        sys.setswitchinterval(_TURN_SECONDS)

    @property
    def predicting(self) -> bool:
        """Whether `/predict` is in use. Then batches are small, so that the loop stops soon."""
        return self._clock() < self._predicted + RECENT_SECONDS

    def give_way(self) -> None:
        if self._answered.is_set():
            return
        stopped = self._clock()
        allowance = min(self._allowance + stopped - self._resumed, LONGEST_WAIT_SECONDS)
        if not self._answered.wait(allowance):
            self._answered.set()  # It is slow, or its client has gone.
        self._resumed = self._clock()
        self._allowance = max(allowance - (self._resumed - stopped), 0.0)
