"""`StreamSVM` reads the types of pandas and Arrow as `replay` reads them from Parquet."""

import json
import uuid
import warnings
from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from stream_svm import StreamSVM
from stream_svm.cli import main

N = np.array([1, 40, 2, 30, 3, 20] * 5)
LABELS = (N > 10).astype(int).tolist()
MOMENTS = pd.Timestamp("2024-03-01 00:00:00.000000001") + pd.to_timedelta(N, "h")
MAP = pa.map_(pa.string(), pa.int64())
COLUMNS = {
    "datetime": MOMENTS,
    "datetime with a zone": MOMENTS.tz_localize("Europe/Paris"),
    "timedelta": pd.to_timedelta(N, "s"),
    "period": pd.PeriodIndex.from_ordinals(N, freq="M"),
    "interval": pd.IntervalIndex.from_arrays(N / 2, N + 0.5),
    "date": [date(2024, 1 + n % 12, 1) for n in N],
    "time": [time(0, n) for n in N],
    "decimal": [Decimal(int(n)) / 4 for n in N],
    "bytes": [bytes([n]) for n in N],
    "uuid": pd.array([uuid.UUID(int=int(n)).bytes for n in N], pd.ArrowDtype(pa.uuid())),
    "float16": N.astype(np.float16),
    "map": pd.array([[("n", n)] for n in N], pd.ArrowDtype(MAP)),
    "list of times": [[moment] for moment in MOMENTS],
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_scores_as_it_does_from_parquet(tmp_path, kind):
    frame = pd.DataFrame({"x": COLUMNS[kind]}, index=N * 100 + np.arange(len(N)))
    frame.iloc[4, 0] = None
    rows, saved, out = (str(tmp_path / name) for name in ("rows.parquet", "model.json", "out"))
    frame.assign(label=LABELS).to_parquet(rows)
    for options in ["--save", saved], ["--warm-start", saved, "--no-learn", "--predictions", out]:
        assert CliRunner().invoke(main, ["replay", rows, *options]).exit_code == 0
    expected = [json.loads(line)["score"] for line in (tmp_path / "out").read_text().splitlines()]
    assert len(set(expected)) > 5

    table = pa.Table.from_pandas(frame)
    for X in frame, table, table.to_batches()[0]:
        model = StreamSVM()
        model.learn_many(X, LABELS)
        assert np.array(model.score_many(X)).tolist() == expected


@pytest.mark.parametrize(
    ("column", "plain"),
    [
        (pd.cut(N, [0, 10, 50]), [{"left": 10 * y, "right": 10 + 40 * y} for y in LABELS]),
        (N.astype(np.longdouble), N),
        (pd.Series(list(N.astype("m8[s]").astype("m8[ns]")), dtype=object), N * 1000),
    ],
    ids=["cut", "long double", "numpy's nanoseconds"],
)
def test_a_type_that_parquet_lacks(column, plain):
    model, frame = StreamSVM(), pd.DataFrame({"x": column})
    model.learn_many([{"x": value} for value in plain], LABELS)
    assert model.score_many(frame).tolist() == model.score_many([{"x": v} for v in plain])


@pytest.mark.parametrize(
    "column",
    [
        pa.array,
        lambda values: pa.chunked_array([values[:7], values[7:]]),
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pd.Series(map(Decimal, values)),
    ],
)
def test_labels_and_weights_may_be_any_kind_of_column(column):
    X, model, expected = pa.table({"x": N}), StreamSVM(), StreamSVM()
    model.learn_many(X, column(LABELS), column(N.tolist()))
    expected.learn_many(X, LABELS, N.tolist())
    assert model.score_many(X).equals(expected.score_many(X))
    assert model.predict_many(X).to_pylist() == LABELS


@pytest.mark.parametrize("naming", ["name", "position"])
def test_a_frame_and_its_array_are_not_the_same_features(tmp_path, naming):
    frame = pd.DataFrame({"x": N, "y": -N})
    learned, other = (frame, frame.to_numpy()) if naming == "name" else (frame.to_numpy(), frame)
    model = StreamSVM()
    model.learn_many(learned, LABELS)
    model.save(tmp_path / "model")
    for each in model, StreamSVM.load(tmp_path / "model"):
        with pytest.warns(UserWarning, match=f"learned features by {naming}"):
            each.predict_many(other)
        with warnings.catch_warnings(action="error"):
            assert list(each.predict_many(learned)) == LABELS


def test_a_column_that_is_named_as_a_time_stays_one():
    frame = pd.DataFrame({"at": MOMENTS, "user": [{"since": m.date()} for m in MOMENTS]})
    rows = [{"at": str(m), "user": {"since": str(m.date())}} for m in MOMENTS]
    model = StreamSVM(time_field="at", datetime="user.since", timezone="Asia/Tokyo")
    model.learn_many(rows, LABELS)
    assert model.score_many(frame).tolist() == model.score_many(rows)
