"""An id, a category, a weight or a time is the same however a file has saved it."""

import json
import random
import unicodedata
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from stream_svm.cli import main


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Runs the command on these lines, or these records as JSON Lines."""
    monkeypatch.chdir(tmp_path)

    def run(rows, *options):
        result = CliRunner().invoke(
            main, ["replay", save("rows", rows), "--json", "--predictions=out", *options]
        )
        assert result.exit_code == 0, result.stderr
        predictions = list(map(json.loads, (tmp_path / "out").read_text("utf-8").splitlines()))
        scores = [prediction["score"] for prediction in predictions]
        return json.loads(result.stdout) | {"scores": scores, "said": result.stderr}

    return run


def save(name, rows):
    with open(name, "w", encoding="utf-8") as file:
        file.writelines(f"{row if type(row) is str else json.dumps(row)}\n" for row in rows)
    return name


def as_csv(records):
    return [";".join(records[0]), *(";".join(map(str, record.values())) for record in records)]


FLAT = "--features-field=."
JOIN = ["--time-field=at", "--label-time-field=at", "--label-wait=1h", "--label-value=1"]
PAYMENTS = [{"id": 99_999 + i, "at": 1_700_000_000 + i, "amount": i} for i in range(3)]
EITHER = pytest.mark.parametrize("form", [as_csv, list], ids=["csv", "jsonl"])


@EITHER
@pytest.mark.parametrize(
    "labels",
    [
        *(
            ["id;at", f"{id_};1700000100"]
            for id_ in ("100000.0", "100000,0", "1e+05", "100,000", '="100000"')
        ),
        ["id;at", f"{100_000:.18e};1700000100"],
        *(
            [{"id": id_, "at": 1_700_000_100}]
            for id_ in ("100000.00", " 100000\u00a0", "１０００００")
        ),
    ],
)
def test_an_id_joins_however_it_was_saved(replay, form, labels):
    summary = replay(form(PAYMENTS), FLAT, "--label-input", save("labels", labels), *JOIN)
    assert (summary["examples"], summary["unmatched_labels"]) == (1, 0)


def test_a_long_id_keeps_its_digits_in_a_column_of_decimals(replay):
    ids = pa.array([Decimal(2**60 + 1)], pa.decimal128(38, 9))
    pq.write_table(pa.table({"id": ids, "at": [6]}), "labels")
    payments = [{"id": 2**60 + 1, "at": 5, "amount": 1}]
    assert replay(payments, FLAT, "--label-input=labels", *JOIN)["examples"] == 1


@EITHER
def test_a_blank_id_is_none(replay, form):
    payments = [{"id": id_, "at": 5, "amount": 1} for id_ in ("", "", "a")]
    labels = save("labels", form([{"id": id_, "at": 6} for id_ in ("", "a")]))
    assert replay(form(payments), FLAT, "--label-input", labels, *JOIN)["examples"] == 1


def test_ids_that_differ_stay_apart(replay):
    ids = ["7", "07", "7.01", "7.10", "7.1", "7e0"]
    payments = [{"id": id_, "at": 5, "amount": 1} for id_ in ids]
    labels = save("labels", as_csv([{"id": id_, "at": 6} for id_ in ids]))
    assert replay(payments, FLAT, "--label-input", labels, *JOIN)["examples"] == len(ids)


@pytest.mark.parametrize("id_", ["1.23457E+11", "1.2345678901234568e+17"])
def test_an_id_that_has_lost_digits_is_rejected(replay, id_):
    summary = replay(["id,x,label", "1,1,1", f"{id_},2,0"])
    assert summary["rejected"] == 1
    assert f"line 3: bad_id: the id '{id_}' has lost digits" in summary["said"]


def dated(spell, hours=(9, 14, 0, 9, 21, 14) * 4):
    times = [(13 + i % 3, hour) for i, hour in enumerate(hours)]
    return [
        {"at": spell(25, hour), "opened": spell(day, hour), "label": int(hour == 9)}
        for day, hour in times
    ]


def iso(day, hour):
    return f"2024-03-{day}T{hour:02}:30:00"


TIMES = [FLAT, "--time-field=at", "--datetime=opened"]


@EITHER
@pytest.mark.parametrize(
    "spell",
    [
        lambda day, hour: f"2024-03-{day} {hour}:30",
        lambda day, hour: f"3/{day}/2024 {hour % 12 or 12}:30 {'AP'[hour // 12]}M",
        lambda day, hour: f"{day} Mar 2024 {hour:02}:30:00 GMT",
        lambda day, hour: f"202403{day}{hour:02}3000",
        lambda day, hour: int(f"202403{day}{hour:02}3000"),
    ],
)
def test_every_field_of_times_is_read_alike(replay, form, spell):
    assert replay(form(dated(spell)), *TIMES)["scores"] == replay(dated(iso), *TIMES)["scores"]


@pytest.mark.parametrize(
    "spell",
    [
        lambda day, hour: [2024, 3, day, hour, 30],
        lambda day, hour: {"seconds": 1_709_166_600 + (day * 24 + hour) * 3600, "nanos": 0},
    ],
)
def test_a_time_may_be_a_list_or_an_object(replay, spell):
    assert replay(dated(spell), *TIMES)["scores"] == replay(dated(iso), *TIMES)["scores"]


def test_a_column_shows_the_order_of_its_dates_and_a_message_cannot(replay):
    def rows(*dates):
        return [{"opened": date, "label": i % 2} for i, date in enumerate(dates * 5)]

    written, options = rows("01/03/2024", "25/03/2024", "NA"), [FLAT, "--datetime=opened"]
    expected = replay(rows("2024-03-01", "2024-03-25", None), *options)
    assert replay(as_csv(written), *options)["scores"] == expected["scores"]
    said = replay(written, *options)["said"]
    assert "'01/03/2024', and nothing shows which part is the day; put the year first" in said


def test_a_column_of_counts_stays_one_when_it_passes_through_dates(replay):
    rows = [
        "id,at,x,label",
        "a,5,1,",
        *(f"b,{20_240_300 + i},1," for i in range(9)),
        "a,20240310,,1",
    ]
    assert replay(rows, "--time-field=at", "--label-wait=300d")["examples"] == 1


@EITHER
@pytest.mark.parametrize("option", ["--time-field", "--datetime"])
def test_serial_dates_are_named(replay, form, option, name):
    rows = [{name: 45352.5 + i, "x": i, "label": i % 2} for i in range(4)]
    said = replay(form(rows), FLAT, option, name)["said"]
    assert said.count("as a spreadsheet's serial dates do") == 1
    rows[0][name] = 0
    assert "serial" not in replay(form(rows), FLAT, option, name)["said"]


@EITHER
@pytest.mark.parametrize("spelling", ["2403{}", "{}032024", "202403{}10", "2403{}10"])
def test_dates_in_digits_that_may_be_counts_are_named(replay, form, spelling):
    def said(*times):
        rows = [{"at": at, "x": i, "label": i % 2} for i, at in enumerate(times)]
        return replay(form(rows), FLAT, "--time-field=at")["said"]

    assert "the digits of dates" in said(*map(spelling.format, range(10, 20)))
    assert "the digits of dates" not in said(*map(spelling.format, range(25, 35)))
    assert "the digits of dates" not in said("20101010", "20101011")


def test_a_column_of_mixed_codes_is_learned(replay):
    berths = ["3", "D", "12", "4 6", "7", "1,2,3", "8 10", "5"] * 10
    summary = replay(as_csv([{"berth": b, "label": int(" " in b)} for b in berths]))
    assert (summary["examples"], summary["rejected"]) == (80, 0)
    assert summary["scores"][-5] > 0 > summary["scores"][-3]


@pytest.mark.parametrize("written", ["１２３４５６．５", "١٢٣٤٥٦.٥", "1,23,456.5"])
def test_a_number_in_other_digits_is_that_number(replay, written):
    def rows(number):
        return as_csv([{"x": x, "label": i % 2} for i, x in enumerate([0.5, number, 7, 123456.5])])

    assert replay(rows(written))["scores"] == replay(rows(123456.5))["scores"]


def parcels():
    draw = random.Random(0).randrange
    rows = [{"km": draw(900), "weight": draw(1, 40)} for _ in range(300)]
    return [row | {"label": int(row["weight"] > 20)} for row in rows]


@EITHER
def test_a_parcels_weight_is_a_feature_unless_it_is_named(replay, form):
    assert replay(form(parcels()), FLAT)["auc"] > 0.97
    nested = [{"features": {"km": row.pop("km")}} | row for row in parcels()]
    weighted = replay(form(parcels()), FLAT, "--weight-field=weight")
    assert weighted["scores"] == replay(nested)["scores"]
    assert weighted["auc"] < 0.6


def test_beside_a_features_column_the_weight_is_still_the_weight(replay):
    nested = [{"features": {"km": row.pop("km")}} | row for row in parcels()]
    flattened = [{"features.km": row.pop("km")} | row for row in parcels()]
    assert replay(as_csv(flattened))["scores"] == replay(nested)["scores"]


@pytest.mark.parametrize("form", [as_csv, list, None], ids=["csv", "jsonl", "nested"])
def test_the_weights_field_stays_a_feature_if_it_is_declared_one(replay, form):
    rows = [{"km": row["km"], "amount": row["weight"], "label": row["label"]} for row in parcels()]
    both = [{"features": dict(list(row.items())[:2]), "label": row["label"]} for row in rows]
    expected = replay([m | {"weight": m["features"]["amount"]} for m in both])["scores"]
    command = [both, "--weight-field=features.amount"]
    if form:
        command = [form(rows), FLAT, "--weight-field=amount"]
    assert "so it is not a feature; --numeric amount makes it both" in replay(*command)["said"]
    declared = replay(*command, "--numeric=amount")
    assert declared["scores"] == expected
    assert "not a feature" not in declared["said"]


@EITHER
@pytest.mark.parametrize(
    ("clean", "other"),
    [
        ("NL", "NL\u00a0"),
        ("NL", "\ufeffNL\u200b"),
        ("Le Mans", "Le\u00a0Mans"),
        ("S\u00e8te", "Se\u0300te"),
        ("O'Hare-2", "O\u2019Hare\u20132"),
        ("A7", "Ａ７"),
        ("12", "12.0"),
        ("true", "TRUE"),
        (None, " "),
    ],
)
def test_a_category_is_the_same_however_it_was_saved(replay, form, clean, other):
    def rows(*towns):
        return [{"town": t, "label": int(t != "Ulm")} for t in ("Ulm", *towns, "Ulm", "Ulm") * 9]

    assert (
        replay(form(rows(clean or "", other)), FLAT)["scores"]
        == (replay(rows(clean, clean), FLAT)["scores"])
    )


@EITHER
@pytest.mark.parametrize(("other", "named"), [("ULM", True), ("Ulm.", True), ("Ulmen", False)])
def test_categories_that_nearly_match_are_named(replay, form, other, named):
    said = replay(form(branches("Ulm", "a", other, "A")), FLAT)["said"]
    assert ("has both" in said) == (f"field 'branch' has both 'Ulm' and '{other}'" in said) == named


@pytest.mark.parametrize("option", ["--multiclass", "--classes=th\u00e9,caf\u00e9,7"])
def test_a_label_is_the_same_however_it_was_saved(replay, option):
    def rows(*labels):
        return [{"x": i % 4, "label": y} for i, y in enumerate(("caf\u00e9", "7", *labels) * 9)]

    expected = replay(rows("caf\u00e9", "7"), FLAT, option)["scores"]
    assert replay(rows("cafe\u0301", "７\u200b"), FLAT, option)["scores"] == expected


def branches(*codes):
    return [{"branch": code, "label": i % 2} for i, code in enumerate(codes * 20)]


SCORING = [FLAT, "--warm-start=model", "--no-learn"]


@pytest.mark.parametrize(
    "rows",
    [
        as_csv(branches(204, 305, 410, 110)),
        as_csv(branches(204.0, 305.0, 410.0, 110.0)),
        ["Branch;label", *as_csv(branches(204, 305, 410, 110))[1:]],
        branches(204, 305.0, 410, 110),
    ],
)
def test_what_a_model_learned_as_categories_stays_so(replay, rows):
    replay(as_csv(branches("007", "110", "204", "305", "410", "110")), "--save=model")
    scored = replay(rows, *SCORING)
    assert scored["auc"] == 1
    assert scored["scores"] == replay(branches("204", "305", "410", "110"), *SCORING)["scores"]


@EITHER
def test_what_a_model_learned_as_numbers_stays_so(replay, form):
    replay(branches(7, 410, 12, 305), FLAT, "--save=model")
    scored = replay(form(branches("008", "400", "011", "300.5")), *SCORING)
    assert scored["auc"] == 1
    assert scored["scores"] == replay(branches(8, 400, 11, 300.5), *SCORING)["scores"]


def test_a_column_of_mixed_codes_scores_alike_when_they_come_as_strings(replay):
    rows = branches("3", "D", "4", "12", "5", "4 6")
    replay(as_csv(rows), "--save=model")
    assert replay(rows, *SCORING)["scores"] == replay(as_csv(rows), *SCORING)["scores"]


def test_a_field_that_was_both_is_read_by_each_values_type(replay):
    replay(branches(7, "7", 12, "12"), FLAT, "--save=model")
    assert replay(branches(7, "7", 12, "12"), *SCORING)["auc"] == 1


def test_a_column_is_found_with_its_accents_composed_either_way(replay):
    header = unicodedata.normalize("NFD", "x,résultat")
    assert replay([header, "1,1"], "--label-field=résultat")["examples"] == 1
