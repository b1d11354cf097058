import gzip
import lzma
import subprocess
import sys
import tracemalloc
from itertools import chain, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_svm.errors import Fatal, Reason
from stream_svm.files import ExampleFile
from stream_svm.files.lines import TOO_LONG, split_lines
from stream_svm.limits import MAX_MESSAGE_BYTES
from stream_svm.options import Fields, ModelOptions
from tests.files.reading import read

PIECES = st.sampled_from([b"a", b"bc", b"\n", b"\r", b"\r\n"])


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(PIECES, min_size=1).map(b"".join)))
def test_lines_do_not_depend_on_where_blocks_end(blocks):
    found = [pair for rows in split_lines(blocks) for pair in zip(*rows[:2], strict=True)]
    assert found == list(enumerate(b"".join(blocks).splitlines(), 1))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_keep_their_numbers(tmp_path, pack):
    content = pack(b'\xef\xbb\xbf{"a":1}\r\n\r\n  \r\n{"a":2}\n{"a":3}')
    assert read(tmp_path, content, "rows") == ({1: {"a": 1}, 4: {"a": 2}, 5: {"a": 3}}, {})


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_the_longest_line(tmp_path, ending):
    longest = b"{}".ljust(MAX_MESSAGE_BYTES)
    content = ending.join([longest, longest + b" ", b"{}", longest * 2])
    assert read(tmp_path, content, "rows.jsonl") == ({1: {}, 3: {}}, {2: TOO_LONG, 4: TOO_LONG})


def test_a_line_that_is_too_long_is_not_held():
    blocks = chain(repeat(b"x" * 2**19, 200), [b"\nnext"])
    tracemalloc.start()
    found = list(split_lines(blocks))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [rows[1:] for rows in found] == [([b""], {1: TOO_LONG}), ([b"next"], {})]
    assert peak < 5 * MAX_MESSAGE_BYTES


def test_a_file_can_be_read_again_and_keeps_the_field_options(tmp_path):
    path, fields = tmp_path / "rows.jsonl", Fields(features=".")
    path.write_text('{"x":1}\n')
    file = ExampleFile(str(path), fields, ModelOptions())
    assert list(file.batches()) == list(file.batches()) == [(range(1, 2), [b'{"x":1}'], {})]
    assert file.fields == fields


def test_standard_input_is_read_once():
    program = """
from stream_svm.files import ExampleFile
from stream_svm.options import Fields
from stream_svm.options import ModelOptions
file = ExampleFile("-", Fields(), ModelOptions())
print(next(file.batches()).values[0].decode())
next(file.batches())
"""
    content = gzip.compress(b"x,label\n2,1\n")
    done = subprocess.run([sys.executable, "-c", program], input=content, capture_output=True)
    assert done.stdout == b'{"features":{"x":2},"label":"1"}\n'
    assert b"standard input: it can be read only once" in done.stderr


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "jsonl"),
        ('oops\n{"a":1}\n{"a":2}\n', "jsonl"),
        ("# made by hand\n+1 1:0.5 7:1\n-1 2:1\n", "libsvm"),
        ("time,label\n12:30,1\n", "csv"),
        ("label\ttime\n1\t12:30\n0\t12:31\n", "csv"),
    ],
)
def test_the_format_is_told_from_the_content(tmp_path, content, expected):
    path = tmp_path / "rows.txt"
    path.write_text(content)
    assert ExampleFile(str(path), Fields(), ModelOptions()).format == expected
    assert ExampleFile(str(path), Fields(), ModelOptions(), "jsonl").format == "jsonl"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (gzip.compress(b"{}\n" * 99, mtime=0)[:-9], "gzip data is damaged"),
        (b'[\n  {"a": 1}\n]', "one whole object on each line"),
    ],
)
def test_a_file_that_cannot_be_read(tmp_path, content, words):
    with pytest.raises(Fatal, match=words):
        read(tmp_path, content, "rows.json")


def test_a_path_that_is_not_a_file(tmp_path):
    with pytest.raises(Fatal, match=r"absent\.csv: No such file"):
        ExampleFile(str(tmp_path / "absent.csv"), Fields(), ModelOptions())
    with pytest.raises(Fatal, match="Is a directory"):
        ExampleFile(str(tmp_path), Fields(), ModelOptions())


def test_libsvm(tmp_path):
    content = "# title\n+1 1:.5 30:-2e3 # note\n\n-1\tqid:4  2:1 \n3:7\n0\n1 2:x\n1 2:1 2:3\n"
    messages, faults = read(tmp_path, content, "rows.svm")
    assert messages == {
        2: {"features": {"1": 0.5, "30": -2000}, "label": "+1"},
        4: {"features": {"2": 1}, "label": "-1"},
        5: {"features": {"3": 7}, "label": None},
        6: {"features": {}, "label": "0"},
    }
    assert faults == {
        7: (Reason.MALFORMED, "'2:x' is not LIBSVM's index:number"),
        8: (Reason.MALFORMED, "an index appears twice"),
    }


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from([b"", b"x,label\n", b"id;x;label;weight\n"]),
    st.lists(
        st.sampled_from([*(bytes([byte]) for byte in b'01.,;:" \t\n\r#e-x\0\x1f\xff'), b"NA"])
    ),
    st.sampled_from(["rows", "rows.csv", "rows.svm"]),
)
def test_any_file_is_read_or_refused_in_words(tmp_path_factory, header, pieces, name):
    content = header + b"".join(pieces)
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content)
    try:
        batches = list(ExampleFile(str(path), Fields(), ModelOptions()).batches())
    except Fatal as refusal:
        assert str(refusal).startswith(f"cannot read {path}: ")
        return
    lines = [line for rows in batches for line in (*rows.lines, *rows.faults)]
    assert len(lines) == len(set(lines))
    assert set(lines) <= set(range(1, len(content.splitlines()) + 1))


def test_binary_data_under_the_name_of_json_lines_is_refused_as_a_whole(tmp_path):
    with pytest.raises(Fatal, match=r"binary data.* can be read are"):
        read(tmp_path, lzma.compress(b"{}\n"), "rows.jsonl")
