from contextlib import ExitStack, closing

import pytest

from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.memory import MemoryLog


@pytest.fixture
def keep():
    """`keep(thing)` returns the thing, and closes it when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture(params=["memory", *CLIENTS])
def log(request, keep):
    if request.param == "memory":
        return MemoryLog()
    return keep(connect(request.getfixturevalue("broker").address, request.param, {}))
