"""All that the routes ask of the daemon."""

from collections.abc import Sequence
from typing import Protocol

from stream_svm.errors import Fault
from stream_svm.model.report import Report
from stream_svm.service.config import Config
from stream_svm.service.priority import Priority


class Service(Protocol):
    """Every method may be called from any thread, and none changes the model."""

    config: Config
    priority: Priority

    @property
    def role(self) -> str:
        """Either "active" or "standby"."""

    def alive(self) -> bool: ...

    def not_ready(self) -> str | None:
        """None when restored and serving, else the cause."""

    def describe(self) -> dict[str, object] | None:
        """The body of `/model`; None until a model is restored."""

    def report(self) -> Report | None:
        """A cheaper part of `describe`, as of the last commit."""

    def predict(
        self, values: Sequence[bytes], explain: bool
    ) -> list[dict[str, object] | Fault] | None:
        """Scores messages, all at one step; None until a model is restored."""
