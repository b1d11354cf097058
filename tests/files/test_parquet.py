import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_svm.errors import Fatal
from stream_svm.files import ExampleFile
from stream_svm.messages import Decoder
from stream_svm.options import Fields, ModelOptions
from tests.files.reading import read

NOON = datetime(2024, 3, 1, 12)
NOON_MS = 1_709_294_400_000


def parquet(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def rows(folder, columns, **options):
    messages, faults = read(folder, parquet(columns), "rows.parquet", **options)
    assert not faults
    return list(messages.values())


def test_each_type_is_read_as_json_would_have_it(tmp_path):
    money = pa.decimal128(9, 2)
    cases = {
        "half": (pa.float16(), 1.5, 1.5),
        "nan": (pa.float64(), float("nan"), None),
        "price": (money, Decimal("-19.99"), -19.99),
        "count": (pa.decimal128(20, 0), Decimal(7), 7),
        "city": (pa.dictionary(pa.int8(), pa.string()), "Delft", "Delft"),
        "day": (pa.date32(), date(1970, 1, 11), 10),
        "at": (pa.timestamp("ns", "Europe/Paris"), NOON.replace(tzinfo=UTC), NOON_MS),
        "clock": (pa.time64("us"), time(0, 1), 60_000),
        "took": (pa.duration("s"), timedelta(seconds=2), 2000),
        "user": (pa.uuid(), uuid.UUID(int=1).bytes, str(uuid.UUID(int=1))),
        "raw": (pa.binary(), b"\0\xff", "0x00ff"),
        "tags": (pa.large_list(pa.string()), ["a", "b"], ["a", "b"]),
        "vector": (pa.list_(pa.float32(), 2), [1, 2], [1.0, 2.0]),
        "prices": (pa.map_(pa.int32(), money), [(3, Decimal("0.10"))], {"3": 0.1}),
        "items": (
            pa.list_(pa.struct({"at": pa.timestamp("us"), "in": pa.list_(money)})),
            [{"at": NOON, "in": [Decimal(1), None]}, None],
            [{"at": NOON_MS, "in": [1.0, None]}, None],
        ),
    }
    columns = {name: pa.array([None, value], kind) for name, (kind, value, _) in cases.items()}
    empty, full = rows(tmp_path, columns | {"label": [0, 1]})
    assert empty == {"features": dict.fromkeys(cases), "label": 0}
    assert full == {"features": {name: case[2] for name, case in cases.items()}, "label": 1}


def test_options_reach_into_nested_columns(tmp_path, caplog):
    columns = {"meta": [{"id": 7, "y": "spam", "shop": 2}], "user": [{"bio": "hi", "age": 30}]}
    fields = Fields(id="meta.id", label="meta.y", keep=("meta.shop",))
    [message] = rows(tmp_path, columns, fields=fields, text=("user.bio",), ignore=("meta.shop",))
    features = {"user": {"bio": "hi", "age": 30}}
    assert message == {"id": 7, "features": features, "label": "spam", "kept": {"meta.shop": 2}}
    assert not caplog.text


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"x": 1.0}, {"x": 1.0}),
        ([1.0, 2.0], [1.0, 2.0]),
        ({"type": 1, "size": None, "indices": None, "values": [1.0]}, [1.0]),
        ({"type": 0, "size": 9, "indices": [4], "values": [2.0]}, {"4": 2.0}),
    ],
)
def test_a_column_named_features_holds_them_all(tmp_path, written, expected):
    columns = {"id": ["a", "a"], "features": [written, None], "label": [None, 1], "other": [1, 2]}
    assert rows(tmp_path, columns) == [{"id": "a", "features": expected}, {"id": "a", "label": 1}]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (pa.timestamp("ns", "UTC"), NOON, NOON_MS),
        (pa.timestamp("ms", "Asia/Tokyo"), 5000, 5000),
        (pa.timestamp("us"), NOON, NOON_MS - 3_600_000),
        (pa.date32(), NOON.date(), NOON_MS - 13 * 3_600_000),
        (pa.string(), "2024-03-01T12:00Z", NOON_MS),
        (pa.int64(), NOON_MS // 1000, NOON_MS),
    ],
)
def test_a_time_column(tmp_path, kind, value, expected):
    (path := tmp_path / "rows").write_bytes(
        parquet({"at": pa.array([value], kind), "x": [1], "label": [1]})
    )
    file = ExampleFile(str(path), Fields(time="at", timezone="Europe/Paris"), ModelOptions())
    assert Decoder(file.fields).decode(next(file.batches()).values).times.tolist() == [expected]


def test_the_index_of_a_data_frame_is_no_feature(tmp_path):
    content = pd.DataFrame({"x": [1, 2], "Label": [0, 1]}, index=["p", "q"]).to_parquet()
    assert read(tmp_path, content)[0][2] == {"features": {"x": 2}, "label": 1}


def test_a_large_file_is_streamed(tmp_path):
    size, width = 3000, 1000
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(range(size * width), pa.int32()), width)
    (path := tmp_path / "rows.parquet").write_bytes(parquet({"x": vectors, "label": [1] * size}))
    before, lines, most = pa.total_allocated_bytes(), [], 0
    for batch in ExampleFile(str(path), Fields(), ModelOptions()).batches():
        lines += batch.lines
        most = max(most, pa.total_allocated_bytes() - before)
        assert len(batch.values) <= 500
    assert lines == list(range(1, size + 1))
    assert most < vectors.nbytes


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (parquet({"x": [1], "label": [1]})[:-9], "damaged"),
        (b"x,label\n1,0\n", "not Parquet"),
        (parquet({"x": [1], "y": [1]}), "no column is named 'label'"),
    ],
    ids=["cut short", "text", "no labels"],
)
def test_a_file_that_cannot_be_read(tmp_path, content, words):
    with pytest.raises(Fatal, match=words):
        read(tmp_path, content, "rows.parquet")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    content = parquet({"x": [1], "label": [1]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(Fatal, match=r"pip install .*\[parquet\]"):
        read(tmp_path, content)


def test_sparks_int96_is_utc_in_any_time_zone(tmp_path):
    columns = {"event": [{"at": NOON}], "x": [1], "label": [1]}
    (path := tmp_path / "rows").write_bytes(parquet(columns, flavor="spark", store_schema=False))
    assert pq.ParquetFile(path).schema.column(0).physical_type == "INT96"
    file = ExampleFile(str(path), Fields(time="event.at", timezone="Europe/Paris"), ModelOptions())
    [batch] = file.batches()
    assert Decoder(file.fields).decode(batch.values).times.tolist() == [NOON_MS]
