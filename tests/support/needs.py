"""What a test does when a program it needs is not installed."""

import os

import pytest


def missing(reason):
    """Skips the test and says why; under CI, where everything must run, fails it."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)
