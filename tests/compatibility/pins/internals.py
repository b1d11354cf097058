"""All that the pins need from inside the package. The rest goes through the command line.

When an internal name changes, mend this file, and leave the cases and their results alone.
"""

import dataclasses
from unittest import mock

from stream_svm.admin import rollback
from stream_svm.cli.run import _config, run
from stream_svm.model import Model
from stream_svm.options import ModelOptions
from stream_svm.state.names import Names
from stream_svm.state.shard_state import describe
from tests.faults.audit import shard_states
from tests.support.offline import replayed
from tests.support.threaded import Threaded


def two_shards(messages, options, batch=50):
    """Two models take batches in turn and exchange changes. Returns predictions and figures."""
    models, predictions = [Model(ModelOptions(**options)) for _ in range(2)], []
    for model in models:
        model.set_shards(2)
    for start in range(0, len(messages), 2 * batch):
        changes = []
        for model, first in zip(models, (start, start + batch), strict=True):
            predictions += replayed(messages[first : first + batch], model=model).predictions
            changes.append(model.take_changes())
        for model, theirs in zip(models, reversed(changes), strict=True):
            model.merge(theirs)
            model.take_delta()
    return predictions, [describe(model) for model in models]


def connected_to(log):
    """While this is entered, commands use that log in place of Kafka."""
    return mock.patch("stream_svm.cli.options.connect", return_value=log)


def daemon(log, arguments):
    """`stream-svm run` with these arguments, on a thread."""
    config = _config(run.make_context("run", list(arguments)).params)
    rest = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    del rest["output"]
    return Threaded(log, rest.pop("names").model, rest.pop("inputs"), **rest)


def describe_shards(log, name):
    """What `model show --json` says, for every shard."""
    return [state.describe() for state in shard_states(log, name)]


def learned(log, name):
    """How many examples of each class the model holds."""
    return shard_states(log, name)[0].model.learner.svm.classes.counts.tolist()


def request_rollback(log, name):
    """`model rollback` to the last archive, without its wait for a daemon."""
    *_, archive = rollback.history(log, Names(name))
    rollback.request_rollback(log, Names(name), archive)
