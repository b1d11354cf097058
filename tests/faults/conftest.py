from tests.support.fixtures import cluster, events, log, start

__all__ = ["cluster", "events", "log", "start"]
