"""Lists a model's past, and makes the request to go back to a point in it."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from stream_svm.admin.controls import request
from stream_svm.errors import Fatal
from stream_svm.log.interface import Log, same_topic
from stream_svm.model import Model
from stream_svm.state.archive import Archive, read_archives
from stream_svm.state.control import Control, read_controls
from stream_svm.state.frames import Assembler
from stream_svm.state.names import Names
from stream_svm.state.reading import peek_state, read_to_end, state_topic


def history(log: Log, names: Names) -> Iterator[Archive]:
    """The archived models, oldest first."""
    lineage = state_topic(log, names).id
    with closing(read_to_end(log, names.archives)) as records:
        yield from (each for each in read_archives(records) if same_topic(each.lineage, lineage))


def choose(archives: Iterable[Archive], step: int) -> Archive:
    """The newest archive at that very step, or else the newest before it."""
    exact = before = None
    for archive in archives:
        if archive.step == step:
            exact = archive
        elif archive.step < step:
            before = archive
    chosen = exact or before
    if chosen is None:
        raise Fatal(f"No model at or before step {step} is kept. See `stream-svm model history`.")
    return chosen


def request_rollback(log: Log, names: Names, archive: Archive) -> int:
    """What has been forgotten since the archive was made is left out of it."""
    # The requests are read first: one that is applied and trimmed meanwhile is then in the state.
    controls = list(read_controls(read_to_end(log, names.controls), Assembler(), archive.lineage))
    head = state.head if (state := peek_state(log, names)) else None
    if head and archive.time < max(head.promoted.values(), default=0.0):
        raise Fatal(f"Step {archive.step} is of the model that a promotion has replaced.")
    values = [(f.field, f.value) for f in head.forgotten if f.time >= archive.time] if head else []
    for control, offset in controls:
        if control.action == "forget" and not (head and offset <= head.next_control):
            values.append((control.field, control.value))
    model = Model.from_snapshot(archive.model)
    for field, value in values:
        model.forget(field, value)
    return request(log, names, Control(archive.lineage, "rollback", model.snapshot()))
