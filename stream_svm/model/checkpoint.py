"""A model's stored forms: a snapshot is all of it, and a delta is what has changed."""

import time
from typing import Protocol

import msgspec

from stream_svm.model.classes import Classes
from stream_svm.model.entities.entities import Entities
from stream_svm.model.eras import Eras
from stream_svm.model.health import HealthMonitor
from stream_svm.model.learner.journal import Journal, learn_again
from stream_svm.model.learner.learner import Learner
from stream_svm.model.monitor.monitor import Monitor
from stream_svm.model.storage.forms import FORMAT, Image
from stream_svm.model.storage.sections import from_sections, to_sections
from stream_svm.options import ModelOptions


class Parts(Protocol):
    """What a model is made of."""

    options: ModelOptions
    classes: Classes
    learner: Learner
    monitor: Monitor
    entities: Entities | None
    fields: HealthMonitor
    eras: Eras


def image_of(
    model: Parts, whole: bool = True, with_history: bool = True, journal: Journal | None = None
) -> Image:
    """It holds views of the model, so encode it before that next changes.

    Without history, it lacks the entities and the fields. A journal stands in for changed rows.
    """
    learner, entities = model.learner, model.entities if with_history else None
    arrays = learner.counts.dump(whole) if journal else learner.dump(whole)
    return Image(
        format=FORMAT,
        options=msgspec.structs.asdict(model.options),
        classes=list(model.classes.names),
        whole=whole,
        sections=to_sections(arrays | model.monitor.stored.dump(whole), copy=False),
        entities=to_sections(entities.stored.dump(whole), copy=False) if entities else {},
        journal=journal.dump() if journal else {},
        fields=model.fields.dump(whole) if with_history else {},
        eras=model.eras.ends,
    )


class Checkpoint:
    """Knows what the next delta must hold."""

    def __init__(self) -> None:
        self.needs_whole = False
        """Whether a part has been replaced, which changed rows cannot tell."""
        self.journal: Journal | None = None
        """Kept while nothing but learning has changed the rows since the last delta."""
        self.journal_seconds = 0.0
        """The CPU time that the journals written or read so far take to learn again."""

    def take_delta(self, model: Parts) -> bytes:
        journal, learner = self.journal, model.learner
        if self.needs_whole or not (journal and journal.is_smaller_than_rows(learner)):
            journal = None
        delta = msgspec.msgpack.encode(image_of(model, self.needs_whole, journal=journal))
        self.journal_seconds += journal.seconds if journal else 0.0
        for stored in learner.tables, learner.counts, model.monitor.stored:
            stored.mark_clean()
        if model.entities:
            model.entities.stored.mark_clean()
        model.fields.mark_clean()
        self.needs_whole, self.journal = False, Journal(learner.clock)
        return delta

    def load(self, model: Parts, image: Image) -> None:
        """Overwrite a model that already has the image's options and classes."""
        learner, self.journal, model.eras = model.learner, None, Eras(image.eras)
        types = learner.tables.types() | learner.counts.types() | model.monitor.stored.types()
        arrays = from_sections(image.sections, types)
        if image.journal:
            began = time.thread_time()
            learn_again(learner, image.journal)
            learner.tables.mark_clean()
            self.journal_seconds += time.thread_time() - began
            if arrays["size"] != learner.budget.size:  # Later deltas' row numbers would be wrong.
                raise ValueError("its examples give other features here than where it was written")
        learner.load(arrays)
        model.monitor.load(arrays)
        if model.entities:
            model.entities.load(image.entities)
        model.fields.load(image.fields, model.options)
