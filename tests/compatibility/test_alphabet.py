"""Text is cut into the same words on every version of Python."""

import hashlib
import unicodedata

import pytest

from stream_svm.features.text import alphabet
from tests.compatibility.alphabet import FILE, UNICODE, contents

RELEASED = "b37979a4074817c2d80d9383acb68d330c0f56fc17ab689009467f88d1cc357b"
"""The SHA-256 of the table that release 6880308 built on Python 3.11."""


def test_the_alphabet_is_the_released_one():
    assert hashlib.sha256(alphabet().astype("<i8").tobytes()).hexdigest() == RELEASED


@pytest.mark.skipif(unicodedata.unidata_version != UNICODE, reason="Python has another Unicode")
def test_the_file_is_what_unicode_14_gives():
    assert FILE.read_text(encoding="utf-8").splitlines() == contents().splitlines()
