"""Tells a file's format from its name or its start, and names those that cannot be read."""

import re
from pathlib import PurePath

from stream_svm.errors import Fatal
from stream_svm.files import libsvm

FORMATS = ("jsonl", "csv", "libsvm", "parquet")
PARQUET_START = re.compile(rb"PAR1\x15")
_SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".svm": "libsvm",
    ".libsvm": "libsvm",
    ".parquet": "parquet",
}
_CONVERT = "convert it to CSV, JSON Lines or Parquet"
_BINARY = {
    rb"BZh[1-9]1AY&SY": "compressed with bzip2; unpack it first, or pipe it from bzcat",
    rb"\xfd7zXZ\x00": "compressed with xz; unpack it first, or pipe it from xzcat",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first, or pipe it from zstdcat",
    rb"\x04\x22\x4d\x18": "compressed with LZ4; unpack it first, or pipe it from lz4cat",
    rb"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar(?:\x00|  \x00)": "a tar, 7z or RAR archive; unpack it first",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls); save it as CSV",
    rb"Obj\x01": f"an Avro container; {_CONVERT}",
    rb"ARROW1\x00|FEA1\x00": f"Arrow or Feather; {_CONVERT}",
    rb"ORC[\x00-\x08\x11]|ORC\n[\x00-\x1f]": f"ORC; {_CONVERT}",
    rb"SQLite format 3\x00": "an SQLite database; export a table as CSV",
    rb"\x89HDF": f"HDF5; {_CONVERT}",
    rb"\x93NUMPY": f"a NumPy array; {_CONVERT}",
    rb"\x80[\x04\x05]\x95|\x80[\x02\x03][c}\]]": f"a Python pickle; {_CONVERT}",
    rb"RD[XA][23]\n|X\n\x00\x00\x00": f"R's own data format; {_CONVERT}",
    rb"MATLAB \d\.\d MAT-file": f"a MATLAB file; {_CONVERT}",
    rb"\$FL[23]@": f"an SPSS file; {_CONVERT}",
    rb"<stata_dta>": f"a Stata file; {_CONVERT}",
    rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": f"a SAS file; {_CONVERT}",
    rb"%PDF-": "a PDF document, not a table",
}
"""What a file is if it starts with these bytes."""
_TEXT = {
    rb"(?i)(?:%.*\n)*@relation\s": f"Weka's ARFF; {_CONVERT}",
    rb"(?i)%%MatrixMarket": "a Matrix Market file; convert it to LIBSVM",
    rb"(?i)<(?:\?xml|!doctype|html|table)[\s>]": f"XML or HTML; {_CONVERT}",
    rb"[-+]?(?:[0-9.]+ )+'?\w*\|(?:\w+ \w| [^\s|]+:[-.0-9])": f"Vowpal Wabbit's format; {_CONVERT}",
    rb"__label__\S+ ": f"fastText's format; {_CONVERT}",
    rb"version \S+git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}
"""The same for its lines, without those that are blank."""
_WIDE = {rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "utf-32", rb"\xff\xfe|\xfe\xff": "utf-16"}
_LINES_TO_DETECT = 20


def by_suffix(path: str) -> str | None:
    return _SUFFIXES.get(PurePath(path.lower().removesuffix(".gz")).suffix)


def by_content(head: list[bytes]) -> str:
    """`head` is the first lines that are not blank."""
    head = head[:_LINES_TO_DETECT]
    objects = sum(line.lstrip().startswith(b"{") for line in head)
    if not head or head[0].lstrip().startswith((b"{", b"[")) or 2 * objects >= len(head):
        return "jsonl"
    first = next((line for line in head if not line.startswith(b"#")), b"")
    return "libsvm" if libsvm.LOOKS_LIKE.match(first) else "csv"


def refuse_binary(start: bytes, is_utf8: bool) -> None:
    for pattern, problem in _BINARY.items():
        if re.match(pattern, start, re.DOTALL):
            raise Fatal(f"it is {problem}")
    for pattern, encoding in _WIDE.items():
        if is_utf8 and re.match(pattern, start):
            raise Fatal(f"line 1 is not UTF-8 text; pass --encoding {encoding}")


def refuse_other_text(head: list[bytes]) -> None:
    text = b"\n".join(map(bytes.strip, head))
    for pattern, problem in _TEXT.items():
        if re.match(pattern, text):
            raise Fatal(f"it is {problem}")


def refuse_misfit(format: str, head: list[bytes]) -> None:
    """Refuses a start that no file of this format has."""
    first, second = [*head, b"", b""][:2]
    if format == "jsonl" and first.strip() in (b"[", b"{", b"[{") and second[:1] in (b" ", b"\t"):
        raise Fatal("it is indented JSON, but JSON Lines has one whole object on each line")
    if format == "csv" and b"\0" in first:
        raise Fatal("it is binary data; if it is UTF-16 text, pass --encoding utf-16-le")
