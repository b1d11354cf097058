"""A seat in a consumer group, kept by a thread of its own so that a busy caller cannot lose it."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

from stream_svm.errors import Unavailable
from stream_svm.log.cluster import CLOSE_SECONDS
from stream_svm.log.settings import seconds

logger = logging.getLogger(__name__)


class GroupMember(ABC):
    def __init__(self, settings: Mapping[str, str], group: str, topic: str) -> None:
        self._settings = settings
        self._group = group
        self._topic = topic
        self._doing = f"join group {group} on topic {topic}"
        self._session_seconds = seconds(settings, "session.timeout.ms")
        self._share: frozenset[int] | None = None
        self._valid_until = math.inf
        self._lost = False
        self._error: Exception | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kafka-member", daemon=True)
        self._thread.start()

    def owned(self) -> frozenset[int] | None:
        if self._error:
            raise self._error
        return self._share if time.monotonic() < self._valid_until else None

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_SECONDS)
        self._share = None

    @abstractmethod
    def _attend(self, client_id: str) -> None:
        """Joins, reports to `_assigned`, `_revoked` and `_expelled` while `_seated`, and leaves."""

    def _run(self) -> None:
        while not self._closing.is_set():
            self._lost = False
            try:
                # The range assignor serves members in the order of their ids, which begin with
                # the client id. One that lost its seat comes back as the newest.
                self._attend(f"{time.time_ns():020d}-{self._settings['client.id']}")
            except Unavailable as error:
                logger.debug("%s", error)
                self._share = None
                self._closing.wait(0.5)
            except Exception as error:
                self._error = error
                return

    def _seated(self) -> bool:
        return not (self._lost or self._closing.is_set())

    def _assigned(self, numbers: Iterable[int]) -> None:
        if self._seated():
            self._share = frozenset(numbers)
            self._valid_until = math.inf

    def _revoked(self) -> None:
        # A rebalance may wait one session for a dead member. Past two, it is we who are cut off.
        self._valid_until = min(self._valid_until, time.monotonic() + 2 * self._session_seconds)

    def _expelled(self) -> None:
        self._share = None
        self._lost = True
