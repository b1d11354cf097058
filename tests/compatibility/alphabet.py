"""Makes stream_svm/features/alphabet.txt, on Python 3.11: `python -m tests.compatibility.alphabet`.

The alphabet is part of the stored format, since it decides which words a text has.
"""

import unicodedata
from pathlib import Path

from stream_svm.features import text
from stream_svm.features.text import ALONE, LETTER, SPACE

UNICODE = "14.0.0"
FILE = Path(text.__file__).with_name("alphabet.txt")
HEADER = f"""\
# Made by tests/compatibility/alphabet.py. Stored models depend on it, so it never changes.
# Derived from the Unicode Character Database {UNICODE}, © Unicode, Inc.: see UNICODE-LICENSE.txt.
#
# A line holds from its code point up to the next line's. Next comes the role:
# {SPACE} separates words, {LETTER} is part of a word, and {ALONE} is a word by itself.
# Last, if NFKC and case folding change the character, come the UTF-8 bytes that they give.
"""
UNSPACED = (
    (0x0E00, 0x1100),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x1800),  # Khmer
    (0x3040, 0x3130),  # kana, bopomofo
    (0x3400, 0xA4D0),  # Han, Yi
    (0xAC00, 0xD7B0),  # Hangul, whose words carry their particles
    (0xF900, 0xFB00),  # more Han
    (0xFF66, 0xFFA0),  # half-width kana
)
ROLES = {"L": LETTER, "M": LETTER, "N": LETTER, "P": ALONE, "S": ALONE}
MOST_FOLDED_BYTES = 6


def _entry(code):
    character = chr(code)
    role = ROLES.get(unicodedata.category(character)[0], SPACE)
    if any(start <= code < end for start, end in UNSPACED):
        role = ALONE
    folded = unicodedata.normalize("NFKC", character).casefold()
    if folded == character or len(folded.encode()) > MOST_FOLDED_BYTES:
        return str(role)
    return f"{role} {folded.encode().hex()}"


def contents():
    assert unicodedata.unidata_version == UNICODE
    lines, last = [], None
    for code in range(0x10000):
        if (entry := _entry(code)) != last:
            lines.append(f"{code:04X} {entry}\n")
        last = entry
    return HEADER + "".join(lines)


if __name__ == "__main__":
    FILE.write_text(contents(), encoding="utf-8")
