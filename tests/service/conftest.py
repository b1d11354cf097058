from tests.support.fixtures import cluster, events, log, run, start

__all__ = ["cluster", "events", "log", "run", "start"]
