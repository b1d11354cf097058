"""The names that a model takes in the cluster."""

from dataclasses import dataclass

from stream_svm.log.interface import Partition


@dataclass(frozen=True)
class Names:
    model: str

    @property
    def group(self) -> str:
        return self.model

    @property
    def predictions(self) -> str:
        return f"{self.model}.predictions"

    @property
    def dead_letters(self) -> str:
        return f"{self.model}.dead-letters"

    @property
    def state(self) -> str:
        return f"{self.model}.state"

    @property
    def waiting(self) -> str:
        return f"{self.model}.waiting"

    @property
    def label_log(self) -> str:
        return f"{self.model}.label-log"

    @property
    def exchange(self) -> str:
        return f"{self.model}.exchange"

    @property
    def history(self) -> str:
        return f"{self.model}.history"

    @property
    def archives(self) -> Partition:
        """Past models, written by shard 0."""
        return Partition(self.history, 0)

    @property
    def controls(self) -> Partition:
        """Control records, written by the `model` commands and read by every shard."""
        return Partition(self.history, 1)

    def transactional_id(self, writer: int | str) -> str:
        return f"{self.model}-{writer}"
