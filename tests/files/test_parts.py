"""Times, kept columns and files of labels, as the decoder sees them."""

import json
from datetime import datetime

import pytest

from stream_svm.errors import BadUsage, Fatal, Reason
from stream_svm.files import ExampleFile
from stream_svm.files.table import BATCH_ROWS
from stream_svm.messages import Decoder
from stream_svm.options import Fields, ModelOptions
from tests.files.reading import read


def decoded(folder, content, fields, name="rows.csv", **options):
    (folder / name).write_text(content, encoding="utf-8")
    file = ExampleFile(str(folder / name), fields, ModelOptions(**options))
    batches = list(file.batches())
    assert not any(rows.faults for rows in batches)
    return Decoder(file.fields).decode([value for rows in batches for value in rows.values])


def times(folder, cells, timezone="UTC"):
    content = "x;Paid At;label\n" + "".join(f"1;{cell};0\n" for cell in cells)
    batch = decoded(folder, content, Fields(time="paid_at", timezone=timezone))
    assert batch.features == [{"x": 1}] * len(cells)
    return batch.times.tolist()


def utc(text):
    return round(datetime.fromisoformat(text + "Z").timestamp() * 1000)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-01T16:05:00.25+02:00", "2024-03-01 14:05:00.25"),
        ("2024/03/01 14:05", "2024-03-01 14:05"),
        ("2024-3-1 4:05:06", "2024-03-01 04:05:06"),
        ("01.03.2024", "2024-03-01 00:00"),
        ("3/25/2024 2:05 PM", "2024-03-25 14:05"),
        ("3/25/24, 12:05:00\u202fAM", "2024-03-25 00:05"),
        ("25/03/2024 12:05 pm +0100", "2024-03-25 11:05"),
        ("3/3/2024", "2024-03-03 00:00"),
        ("1-Mar-24", "2024-03-01 00:00"),
        ("Friday, March 1, 2024", "2024-03-01 00:00"),
        ("1709301900,5", "2024-03-01 14:05:00.5"),
        ("1,709,301,900", "2024-03-01 14:05"),
        ("5", "1970-01-01 00:00:05"),
    ],
)
def test_a_spreadsheets_date_gives_the_time(tmp_path, cell, expected):
    assert times(tmp_path, [cell]) == [utc(expected)]


def test_the_zone_applies_once(tmp_path):
    cells = ["2024-03-01 15:05:00", "01.03.2024 15:05"]
    assert times(tmp_path, cells, "Europe/Paris") == [utc("2024-03-01 14:05")] * 2


@pytest.mark.parametrize(("last", "first"), [("25/03/2024", "03-01"), ("03/25/2024", "01-03")])
def test_a_date_far_down_tells_the_day_from_the_month(tmp_path, last, first):
    found = times(tmp_path, ["01/03/2024"] * (BATCH_ROWS + 1) + [last])
    assert found == [utc(f"2024-{first} 00:00")] * (BATCH_ROWS + 1) + [utc("2024-03-25 00:00")]


def test_a_date_that_could_be_either_is_not_guessed(tmp_path):
    with pytest.raises(Fatal, match=r"'01/03/2024'.* the day or the month comes first"):
        times(tmp_path, ["01/03/2024"])


def test_a_count_of_days_is_pointed_out(tmp_path, caplog):
    times(tmp_path, ["45352.5"])
    assert "such as 45352.5, are read as seconds since 1970" in caplog.text


@pytest.mark.parametrize("cell", ["soon", "31.02.2024", "25/3/2024", "3/25/2024 14:05 PM"])
def test_a_row_with_an_unreadable_time_is_rejected(tmp_path, cell):
    content = f"x,at,label\n1,3/24/2024,0\n1,{cell},0\n"
    messages, faults = read(tmp_path, content, fields=Fields(time="at"))
    assert (list(messages), faults[3].reason) == ([2], Reason.BAD_TIME)
    assert cell in faults[3].detail


def test_a_file_without_the_time_is_refused_by_name(tmp_path):
    with pytest.raises(Fatal, match="--time-field: no column is named 'at'"):
        read(tmp_path, "x,label\n1,0\n", fields=Fields(time="at"))
    with pytest.raises(BadUsage, match="--time-field"):
        read(tmp_path, "1 3:0.5\n", "rows.svm", Fields(time="at"))


def test_a_table_keeps_what_json_lines_would(tmp_path):
    rows = [
        {"txn": 1, "id": "a", "at": "2024-03-01", "x": 1.5, "zip": "007", "n": 4, "label": 1},
        {"txn": 2, "id": "b", "at": "2024-03-02", "x": None, "zip": "12", "n": "?!", "label": 0},
    ]
    cells = [rows[0], *(["" if v is None else str(v) for v in row.values()] for row in rows)]
    fields = Fields(features=".", id="txn", time="at", keep=(*rows[0], "absent"))
    table = decoded(tmp_path, "\n".join(map(",".join, cells)), fields, ignore=("n", "zip"))
    lines = decoded(tmp_path, "\n".join(map(json.dumps, rows)), fields, "rows.jsonl")
    assert repr(table.kept) == repr(lines.kept) == repr([row | {"absent": None} for row in rows])
    assert table.features == [{"id": "a", "x": 1.5}, {"id": "b", "x": None}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", "Report\nof.txn,amount,at,label,weight\na,$5,5,yes,2\n"),
        ("rows.jsonl", '{"of": {"txn": "a"}, "amount": 5, "at": 5, "label": "yes", "weight": 2}'),
    ],
)
@pytest.mark.parametrize("label_value", [None, "1"])
def test_a_file_of_labels(tmp_path, name, content, label_value):
    fields = Fields(features="", id="of.txn", time="at", label_value=label_value)
    batch = decoded(tmp_path, content, fields, name)
    assert (batch.ids, batch.features, batch.labels) == (["a"], [None], ["yes"])
    assert (batch.times.tolist(), batch.weights) == ([5000], [2.0])


def test_a_list_of_ids_is_a_file_of_labels(tmp_path):
    batch = decoded(tmp_path, "id\n17\n18\n", Fields(features="", label_value="1"))
    assert (batch.ids, batch.labels) == (["17", "18"], ["1", "1"])


@pytest.mark.parametrize(
    ("header", "option"),
    [
        ("x,label,at", "--label-id-field"),
        ("id,x,at", "--label-value"),
        ("id,label,x", "--label-time"),
    ],
)
def test_a_table_of_labels_names_the_option_for_a_missing_column(tmp_path, header, option):
    with pytest.raises(Fatal, match=option):
        read(tmp_path, header + "\na,b,c\n", fields=Fields(features="", time="at"))
