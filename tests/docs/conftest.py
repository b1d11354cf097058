from tests.support.fixtures import log

__all__ = ["log"]
