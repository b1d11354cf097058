"""What a daemon was asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stream_svm.errors import Fatal
from stream_svm.join.folder import Folder, remove_unused_caches, shard_folder
from stream_svm.limits import NO_TIME
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.model.changes import check_changes
from stream_svm.options import Fields, LabelWait, ModelOptions
from stream_svm.pipeline.timekeeper import Source
from stream_svm.state.names import Names
from stream_svm.state.shard_state import ShardState


@dataclass(frozen=True, kw_only=True)
class Config:
    names: Names
    inputs: tuple[str, ...]
    """Every topic that is read. Where times tie, the earlier one here goes first."""
    output: str
    options: ModelOptions = field(default_factory=ModelOptions)
    decoder: Decoder = field(default_factory=lambda: Decoder(Fields()))
    label_decoders: Mapping[str, Decoder] = field(default_factory=dict)
    """For those of the inputs that hold labels only."""
    label_wait: LabelWait | None = None
    state_dir: Path | None = None
    """With None, all waiting rows stay in memory."""
    shards: int = 1
    seed: bytes | None = None
    """The snapshot of a `--warm-start` model."""
    promote: str | None = None
    """The name of the challenger to go on as."""
    start_latest: bool = False
    accept_gap: bool = False
    accept_changes: bool = False
    publish_from: int = NO_TIME
    commit_interval: float = 0.1
    history_interval: float = 3600.0
    history_keep: int = 24

    def decoder_for(self, topic: str) -> Decoder:
        return self.label_decoders.get(topic, self.decoder)

    @property
    def sources(self) -> list[Source]:
        untimed = {topic for topic, own in self.label_decoders.items() if not own.time_field}
        timed = bool(self.decoder.time_field)
        return [Source(topic, lacks_time_field=timed and topic in untimed) for topic in self.inputs]

    def folder(self, shard: int) -> Folder | None:
        if not (self.state_dir and self.label_wait):
            return None
        return shard_folder(self.state_dir, self.names.model, shard)

    def remove_unused_caches(self, first_shard: int = 0) -> None:
        if self.state_dir:
            remove_unused_caches(self.state_dir, self.names.model, first_shard)

    def new_model(self) -> Model:
        model = Model.from_snapshot(self.seed) if self.seed else Model(self.options)
        model.configure(self.options, self.accept_changes)
        model.clear_totals()
        return model

    def check_shards(self, state: ShardState) -> None:
        if state.head.shards != self.shards:
            raise Fatal(
                f"--shards is {self.shards}, but {self.names.model!r} is stored with "
                f"{state.head.shards}. Pass --shards {state.head.shards}, or stop every process "
                f"and run `stream-svm model reshard --shards {self.shards}`."
            )

    def check_layout(self, state: ShardState) -> None:
        """Refuses a stored state that this config would split wrongly or partly throw away."""
        self.check_shards(state)
        if len(state.waiting) and not (self.label_wait or self.accept_changes):
            raise Fatal(
                f"--label-wait is off, but {len(state.waiting):,} stored rows are waiting. Pass "
                "--label-wait, or --accept-changes to give up on them."
            )

    def check_options(self, state: ShardState) -> None:
        """Refuses options that contradict the stored model's, and leaves that model as it is."""
        check_changes(state.model.options, self.options, self.accept_changes)
