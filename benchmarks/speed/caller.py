"""One client of /predict, which times its requests while a backlog lasts."""

import time
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException

from benchmarks.figures import Failed

_PAUSE_SECONDS = 0.005
_ROUND_SECONDS = 0.02


class Caller:
    """Sends one example a request, over one connection."""

    def __init__(self, address: str, bodies: Iterator[bytes]) -> None:
        self._connection, self._bodies = HTTPConnection(address, timeout=60), bodies
        self.waits: list[float] = []
        """In milliseconds, of the requests that were answered before the backlog ended."""
        self._last_round: list[float] = []
        self._ask()  # Connects.

    def close(self) -> None:
        self._connection.close()

    def round(self) -> None:
        """Call it on seeing that the backlog still lasts, which makes the previous round count."""
        self.waits += self._last_round
        self._last_round, end = [], time.monotonic() + _ROUND_SECONDS
        while time.monotonic() < end:
            self._last_round.append(self._ask())
            time.sleep(_PAUSE_SECONDS)

    def _ask(self) -> float:
        body, began = next(self._bodies), time.monotonic()
        try:
            self._connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
            answer = self._connection.getresponse()
            said = answer.read()
        except (OSError, HTTPException) as error:
            raise Failed(f"/predict did not answer: {error!r}") from error
        wait = 1000 * (time.monotonic() - began)
        if answer.status != 200:
            raise Failed(f"/predict answered {answer.status}: {said[:200]!r}")
        return wait
