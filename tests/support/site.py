"""The daemon's HTTP side, on a free port."""

from contextlib import contextmanager
from dataclasses import replace

from stream_svm.options import LabelWait
from stream_svm.web.server import serving, url


@contextmanager
def site(service, token=None, port=0, registry=None):
    with serving(service, registry or service.registry, ("127.0.0.1", port), token) as address:
        yield url(address)


def waits(service, on_timeout=None):
    """Has a scripted service wait a week for labels."""
    wait = LabelWait(wait_ms=7 * 86_400_000, on_timeout=on_timeout)
    service.config = replace(service.config, label_wait=wait)
