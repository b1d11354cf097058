"""Looks at the cluster every few seconds: is it there, and have the inputs changed?"""

import logging
from concurrent.futures import Executor, Future

from stream_svm.errors import Unavailable
from stream_svm.log.interface import Log, Topic
from stream_svm.service.config import Config
from stream_svm.service.topics import describe_inputs, join_problem

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 3.0


class TopicWatcher:
    def __init__(self, log: Log, config: Config, inputs: dict[str, Topic]) -> None:
        self.problem: str | None = None
        self._log, self._config, self._inputs = log, config, inputs
        self._answer: Future[dict[str, Topic]] | None = None
        self._due = 0.0

    def inputs_changed(self, executor: Executor, now: float) -> bool:
        """Never blocks. True once for each change that the shards must start again to see."""
        if self._answer is None and now >= self._due:
            self._answer = executor.submit(describe_inputs, self._log, self._config)
        if self._answer is None or not self._answer.done():
            return False
        answer, self._answer, self._due = self._answer, None, now + _INTERVAL_SECONDS
        try:
            inputs = answer.result()
        except Unavailable as error:
            self._note(f"Kafka is unavailable; waiting for it. {error}")
            return False
        # While one topic has grown and its partner has yet to, the shards carry on as before.
        self._note(join_problem(inputs, self._config))
        if self.problem or inputs == self._inputs:
            return False
        logger.info("The input topics have changed.")
        self._inputs = inputs
        return True

    def _note(self, problem: str | None) -> None:
        if problem and not self.problem:
            logger.warning("%s", problem)
        elif self.problem and not problem:
            logger.info("The cluster is in order again.")
        self.problem = problem
