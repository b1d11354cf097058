import pytest

from stream_svm.errors import Fatal, Reason
from stream_svm.files.table import BATCH_ROWS
from stream_svm.options import Fields
from tests.files.reading import column, read

CLEAN = "id,amount,city,label\na,1234.5,Delft,1\nb,,Gouda,0\nc,-2,,\n"
EXPECTED = [
    {"id": "a", "features": {"amount": 1234.5, "city": "Delft"}, "label": "1"},
    {"id": "b", "features": {"amount": None, "city": "Gouda"}, "label": "0"},
    {"id": "c", "features": {"amount": -2, "city": None}},
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
AS_SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": SEMICOLONS,
    "points between thousands": SEMICOLONS.replace("1234", "1.234"),
    "spaces between thousands": SEMICOLONS.replace("1234", "1\u00a0234"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "a label with a decimal comma": SEMICOLONS.replace(";1\n", ";1,0\n"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Orders, March\n\n" + CLEAN,
    "padded title": "Orders;;;\n" + SEMICOLONS,
    "Excel's hint": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("id", "ID").replace("label", " Label "),
    "quotes": CLEAN.replace("Delft", ' "Delft"').replace("-2", '"-2"'),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "an unnamed index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.split())),
    "an index saved twice by pandas": "".join(
        f"{i or 'Unnamed: 0'},{line}\n" for i, line in enumerate(CLEAN.split())
    ),
    "labels from numpy": CLEAN.replace(",1\n", f",{1:.18e}\n").replace(",0\n", f",{0:.18e}\n"),
    "a minus sign": CLEAN.replace("-2", "−2"),
    "NA": CLEAN.replace("b,,", "b,NA,"),
    "a comment as header": "# " + CLEAN,
    "flattened JSON": CLEAN.replace("amount,city", "features.amount,features.city"),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, content):
    messages, faults = read(tmp_path, content)
    assert (list(messages.values()), faults) == (EXPECTED, {})


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.234", "2.345"], ",", [1.234, 2.345]),
        (["1.234", "2.5"], ";", [1.234, 2.5]),
        (["1.234", "2,5"], ";", [1234, 2.5]),
        (["1,234", "0,345"], ";", [1.234, 0.345]),
        (["1,234", "1,234,567"], ",", [1234, 1234567]),
        (["+1", ".5", "5.", "1E3", "1'000"], ",", [1, 0.5, 5.0, 1000.0, 1000]),
        (["1", "nan", "NULL", "?", "#N/A", "-inf", "1e999"], ",", [1] + [None] * 6),
        (["TRUE", "false", ""], ",", [True, False, None]),
        (["01.02.2024", "10.0.0.1"], ";", ["01.02.2024", "10.0.0.1"]),
        (["a", "b", "1"], ",", ["a", "b", "1"]),
        ([""] * BATCH_ROWS + ["late"], ",", [None] * BATCH_ROWS + ["late"]),
        (["1"] * BATCH_ROWS + ["2,5"], ";", [1] * BATCH_ROWS + [2.5]),
    ],
)
def test_the_values_of_a_column(tmp_path, cells, delimiter, expected):
    values, faults = column(tmp_path, cells, delimiter)
    assert (repr(values), faults) == (repr(expected), {})


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
@pytest.mark.parametrize("before", [1, BATCH_ROWS])
def test_an_ambiguous_number_is_not_guessed(tmp_path, cell, delimiter, before):
    with pytest.raises(Fatal, match=f"'x' has '{cell}'.*thousands"):
        column(tmp_path, ["7"] * before + [cell], delimiter)


def test_another_column_can_show_the_decimal_mark(tmp_path):
    messages, _ = read(tmp_path, "a;b;c;label\n1.234;1,234;0,5;1\n")
    assert messages[2]["features"] == {"a": 1234, "b": 1.234, "c": 0.5}


@pytest.mark.parametrize("cell", ["12%", "$5", "₹5", "2,5"])
@pytest.mark.parametrize("before", [3, BATCH_ROWS])
def test_a_cell_that_does_not_fit_rejects_its_row(tmp_path, cell, before):
    values, faults = column(tmp_path, ["1.5"] * before + [cell, "4"])
    assert values == [1.5] * before + [4]
    [(line, fault)] = faults.items()
    assert (line, fault.reason) == (before + 2, Reason.BAD_FEATURE)
    assert all(words in fault.detail for words in ("'x'", repr(cell), "--categorical"))


def test_amounts_with_lettered_units_are_mentioned(tmp_path, caplog):
    assert column(tmp_path, ["5 kg", "6.5kg"]) == (["5 kg", "6.5kg"], {})
    assert "remove their units" in caplog.text


def test_a_row_of_totals_is_not_an_example(tmp_path):
    messages, faults = read(tmp_path, CLEAN + "Total,1232.5,,\n")
    assert (list(messages.values()), list(faults)) == (EXPECTED, [5])


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_the_header_of_an_appended_file_is_not_an_example(tmp_path, start):
    messages, faults = read(tmp_path, f"city,label\nDelft,a\n{start}city,label\nGouda,label\n")
    assert {line: message["label"] for line, message in messages.items()} == {2: "a", 4: "label"}
    assert faults == {3: (Reason.MALFORMED, "this row repeats the header")}


def test_na_among_labels_is_kept_and_mentioned(tmp_path, caplog):
    messages, _ = read(tmp_path, "x,label\n1,EU\n2,NA\n")
    assert messages[3]["label"] == "NA"
    assert "a label is 'NA', which is read as the name of a class" in caplog.text


def test_leading_zeros_make_codes_unless_declared(tmp_path, caplog):
    assert column(tmp_path, ["007", "12"], numeric=("x",)) == ([7, 12], {})
    assert not caplog.text
    assert column(tmp_path, ["007", "12"]) == (["007", "12"], {})
    assert "leading zeros" in caplog.text
    assert column(tmp_path, ["12"] * BATCH_ROWS + ["007"]) == ([12] * BATCH_ROWS + ["007"], {})


def test_na_among_categories_is_kept_and_mentioned_once(tmp_path, caplog):
    cells = ["NL", "NA"] * BATCH_ROWS
    assert column(tmp_path, cells) == (cells, {})
    assert caplog.text.count("'NA'") == 1


def test_options_find_their_columns_in_any_case(tmp_path, caplog):
    content = "Order No,ZIP,Note,Secret,Is Fraud\n1,1234,42,s, Yes \n"
    fields = Fields(id="order_no", label="is_fraud")
    options = {"categorical": ("zip",), "text": ("note",), "ignore": ("secret", "typo")}
    messages, _ = read(tmp_path, content, fields=fields, **options)
    assert messages == {2: {"id": "1", "features": {"zip": "1234", "note": "42"}, "label": "Yes"}}
    assert "--ignore names no feature: no column is named 'typo'" in caplog.text


@pytest.mark.parametrize(
    ("content", "fields", "words"),
    [
        ("x,target\n1,0\n", None, "no column is named 'label'.*'target'.*--label-field"),
        ("x,label\n1,0\n", Fields(id="key"), "--id-field: no column is named 'key'"),
        ("x,x ,label\n1,2,0\n", None, "two columns named 'x'"),
        ("x,Label,LABEL\n1,0,0\n", None, "either of the columns 'Label' and 'LABEL'"),
        ("1,2,0\n3,4,1\n", None, "no header row"),
        ("", None, "no header row"),
        ("label\n1\n", None, "no columns for features"),
        ("x,label\na,1\né,0\n".encode("latin-1"), None, "line 3 is not UTF-8"),
        (CLEAN.encode("utf-16"), None, "--encoding such as utf-16"),
    ],
)
def test_a_table_that_cannot_be_read(tmp_path, content, fields, words):
    with pytest.raises(Fatal, match=words):
        read(tmp_path, content, fields=fields)


def test_a_table_without_labels(tmp_path, caplog):
    content, expected = "Title\nx;y\n1,5;2\n3;4\n", {"features": {"x": 1.5, "y": 2}}
    assert read(tmp_path, content, fields=Fields(label=""))[0][3] == expected
    assert "--label-field" not in caplog.text
    assert read(tmp_path, content, unlabelled="warn")[0][3] == expected
    assert "--label-field" in caplog.text


def test_bad_rows_are_reported_by_their_first_line(tmp_path):
    content = 'x,label\n"two\nlines",1\nshort\na,1,extra\n"open,1\nb,0\n"c",1\nd,0\n'
    messages, faults = read(tmp_path, content)
    assert {line: m["features"]["x"] for line, m in messages.items()} == {2: "two\nlines", 9: "d"}
    assert list(faults) == [4, 5, 6]
    assert faults[5] == (Reason.MALFORMED, "the row has 3 cell(s), and the header has 2")
    assert "runs to line 8" in faults[6].detail


def test_quotes_in_unquoted_tab_separated_text_are_text(tmp_path):
    messages, faults = read(tmp_path, 'label\ttext\n1\t"Hi" she said\n0\t"open\n1\tplain\n')
    texts = [message["features"]["text"] for message in messages.values()]
    assert (texts, faults) == (['"Hi" she said', '"open', "plain"], {})


def test_a_row_with_only_an_id_and_a_label_is_a_late_label(tmp_path):
    late = {"id": "a", "label": "1"}
    assert read(tmp_path, "id,x,label\na,2,\na,,1\n")[0][3] == late
    assert read(tmp_path, "id,label\na,1\n")[0][2] == late
    assert read(tmp_path, "x,label\n,1\n")[0][2] == {"features": {"x": None}, "label": "1"}


def test_weights(tmp_path, caplog):
    content = "x,weight,label\n1,2.5,1\n1,,1\n1,nan,1\n1,1e999,1\n"
    messages, faults = read(tmp_path, content, fields=Fields(weight="weight"))
    assert [message.get("weight") for message in messages.values()] == [2.5, None]
    assert [fault.reason for fault in faults.values()] == [Reason.BAD_WEIGHT] * 2
    assert not caplog.text
    messages, _ = read(tmp_path, content)
    assert messages[2] == {"features": {"x": 1, "weight": 2.5}, "label": "1"}
