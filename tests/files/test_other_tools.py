"""Tables as R, Excel and databases save them, and the formats of other tools."""

import bz2
import gzip
import lzma
import pickle
import sqlite3

import pytest

from stream_svm.errors import BadUsage, Fatal
from stream_svm.files.lines import BLOCK_BYTES
from stream_svm.files.table import BATCH_ROWS
from stream_svm.options import Fields
from tests.files.reading import column, read

EXPECTED = [
    {"features": {"x": 1.5, "city": "Nîmes"}, "label": "1"},
    {"features": {"x": -2, "city": "Le Mans"}, "label": "0"},
]
CLEAN = "x,city,label\n1.5,Nîmes,1\n-2,Le Mans,0\n"


@pytest.mark.parametrize(
    "content",
    [
        '"x","city","label"\n"1",1.5,"Nîmes",1\n"2",-2,"Le Mans",0\n',
        '"x" "city" "label"\n"a" 1.5 "Nîmes" 1\n"b" -2 "Le Mans" 0\n',
        "x\tcity\tlabel\nr1\t1.5\tNîmes\t1\nr2\t-2\tLe Mans\t0\n",
        "x,city,label\ng,1,1.5,Nîmes,1\ng,2,-2,Le Mans,0\n",
        "x,city,label,,\n1.5,Nîmes,1,,a note\n-2,Le Mans,0\n",
        "x,,city,,label\n1.5,a,Nîmes,b,1\n-2,c,Le Mans,d,0\n",
    ],
)
def test_row_names_and_columns_without_a_name_are_left_out(tmp_path, caplog, content):
    messages, faults = read(tmp_path, content)
    assert (list(messages.values()), faults) == (EXPECTED, {})
    assert "no name" in caplog.text


def test_extra_cells_that_are_no_row_names(tmp_path):
    assert (
        list(read(tmp_path, "x,city,label\n1.5,Nîmes,1,\n-2,Le Mans,0,\n")[0].values()) == EXPECTED
    )
    messages, faults = read(tmp_path, "x,label\n1,5,0\n1,7,1\n")  # Unquoted decimal commas.
    assert (messages, list(faults)) == ({}, [2, 3])


@pytest.mark.parametrize("before", [3, BATCH_ROWS])
@pytest.mark.parametrize(("usual", "value"), [("1.5", 1.5), ("true", True)])
def test_words_in_a_column_of_another_type_are_categories(tmp_path, caplog, before, usual, value):
    cells = [usual] * before + ["AB 100", usual, "1\n2"]
    assert column(tmp_path, cells) == ([value] * before + ["AB 100", value, "1\n2"], {})
    [warning] = caplog.messages
    assert all(words in warning for words in ("'x'", "'AB 100'", "--categorical"))


def test_a_word_is_rejected_where_numbers_are_declared(tmp_path):
    values, faults = column(tmp_path, ["1", "many"], numeric=("x",))
    assert (values, list(faults)) == ([1], [3])


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["$1,234.50", "-$2", "$-3", ""], ","),
        (["$ 1,234.50", "($2)", "$ (3)", "$ -"], ","),
        (["1.234,50 €", "-2 €", "−3\u00a0€", "NA"], ";"),
        (["R$ 1.234,5", "-R$ 2", "-3", ""], ";"),
        (["₹1234.5", "₹-2", "₹-3", ""], ","),
        (["1234.5%", "-2 %", "-3%", ""], ","),
    ],
)
@pytest.mark.parametrize("options", [{}, {"numeric": ("x",)}])
def test_one_sign_throughout_is_read_as_without_it(tmp_path, caplog, cells, delimiter, options):
    assert column(tmp_path, cells, delimiter, **options) == ([1234.5, -2, -3, None], {})
    assert not caplog.text


def test_another_sign_is_rejected_and_categories_keep_theirs(tmp_path):
    values, faults = column(tmp_path, ["$5"] * BATCH_ROWS + ["7 €", "₹7", "$6"])
    assert (values[-2:], len(faults)) == ([5, 6], 2)
    assert "amounts in $" in faults[BATCH_ROWS + 2].detail
    assert column(tmp_path, ["$5", "$6"], categorical=("x",)) == (["$5", "$6"], {})


def test_without_a_header_the_columns_are_numbered(tmp_path):
    content = "1;2;3\n1,5;4;yes\n2;4\n2;5;no\n"
    messages, faults = read(tmp_path, content, "rows.data", Fields(label="3"), has_header=False)
    assert messages == {
        1: {"features": {"1": 1, "2": 2}, "label": "3"},
        2: {"features": {"1": 1.5, "2": 4}, "label": "yes"},
        4: {"features": {"1": 2, "2": 5}, "label": "no"},
    }
    assert list(faults) == [3]
    with pytest.raises(Fatal, match=r"'1', '2', '3'.*--label-field"):
        read(tmp_path, content, has_header=False)


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("a,own,4,4,good\nb,rent,2,3,bad\n", "label"),
        ("a,own,4,good\nb,rent,2,bad\n", "label"),
        ("1,2.5,0\n3,4,1\n", "label"),
        ("a,own,2,good\nb,rent,4,bad\nc,own,1,bad\n", "4"),
        ("a,own,2,good\nb,rent,1,bad\n", "4"),
    ],
)
def test_a_missing_header_is_named_with_its_option(tmp_path, content, label):
    with pytest.raises(Fatal, match=r"no header.*--no-header"):
        read(tmp_path, content, fields=Fields(label=label))


def test_the_numbers_that_pandas_gives_for_names_are_a_header(tmp_path):
    messages, _ = read(tmp_path, ",0,1,2\n0,5,6,1\n", fields=Fields(label="2"))
    assert messages == {2: {"features": {"0": 5, "1": 6}, "label": "1"}}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32", "mac-roman"])
def test_an_encoding_is_read_when_named_and_never_guessed(tmp_path, encoding):
    content = CLEAN.encode(encoding)
    for packed in content, gzip.compress(content):
        assert list(read(tmp_path, packed, encoding=encoding)[0].values()) == EXPECTED
    with pytest.raises(Fatal, match="--encoding"):
        read(tmp_path, content)


def test_a_character_may_straddle_two_blocks(tmp_path):
    text = "a" * (BLOCK_BYTES - 7) + "東京"
    content = f'{{"x":"{text}"}}'.encode("shift_jis")
    assert read(tmp_path, content, "rows", encoding="shift_jis") == ({1: {"x": text}}, {})


def test_a_wrong_encoding(tmp_path):
    with pytest.raises(Fatal, match=r"not ascii text.*--encoding"):
        read(tmp_path, CLEAN, encoding="ascii")
    for name in "klingon", "base64":
        with pytest.raises(BadUsage, match=name):
            read(tmp_path, CLEAN, encoding=name)


def sqlite():
    database = sqlite3.connect(":memory:")
    database.execute("create table t (x)")
    return database.serialize()


OTHERS = {
    "ARFF": b"% A title, and\n%\n" * 40 + b"\n@RELATION r\n@attribute x numeric\n@data\n1,0\n",
    "old Excel": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0",
    "Excel": b"PK\x03\x04\x14\x00",
    "bzip2": bz2.compress(b"+1 1:1\n"),
    "xz": lzma.compress(b"+1 1:1\n"),
    "zstd": b"\x28\xb5\x2f\xfd\x04\x58",
    "Avro": b"Obj\x01\x04\x14avro.codec",
    "Feather": b"ARROW1\0\0\xff\xff",
    "SQLite": sqlite(),
    "pickle": pickle.dumps({"label": [1, 0]}),
    "R's own": gzip.compress(b"X\n\0\0\0\3\0\4"),
    "tar": gzip.compress(b"rows.csv".ljust(257, b"\0") + b"ustar\0"),
    "PDF": b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n",
    "HTML": b"<!DOCTYPE html>\n<table><tr><td>label",
    "Vowpal Wabbit": b"1 |user age:25 city=Delft\n-1 | age:31\n",
    "fastText": b"__label__spam buy now, today\n",
}


@pytest.mark.parametrize("kind", OTHERS)
@pytest.mark.parametrize("name", ["rows", "rows.csv"])
def test_another_format_is_refused_with_those_that_can_be_read(tmp_path, kind, name):
    with pytest.raises(Fatal, match=r"CSV, TSV, JSON Lines .* LIBSVM, .* and Parquet"):
        read(tmp_path, OTHERS[kind], name)
