"""From a PostgreSQL table, through Kafka Connect and Debezium, to predictions: `make debezium`.

A trigger also copies each change to a second table. PostgreSQL exports that as CSV, and `replay`
of it is what the daemon must match.
"""

import json
import random
from base64 import b64encode
from contextlib import closing
from datetime import datetime, timedelta

import pytest

from stream_svm.log.connect import connect
from tests.connect import servers
from tests.support.daemon import Process, cli
from tests.support.kafka import eventually, read_topic
from tests.support.streams import read_jsonl, write_jsonl
from tests.support.topics import dead_letters, published

ROWS, IN_SNAPSHOT, LABEL_DELAY, REVIEWS = 500, 50, 20, 60
NO_SCHEMAS = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}
CONNECTORS = {
    "schemas": {},
    "doubles": NO_SCHEMAS | {"decimal.handling.mode": "double"},
    "base64": NO_SCHEMAS,
}
TABLES = """
create table payments (
    id numeric primary key, amount numeric(10, 2), rate numeric, network text,
    due date, paid_at timestamp, seen_at timestamptz, label numeric
);
create table reviews (id int primary key, body text, photo bytea, tags text[], label int);
alter table reviews alter body set storage external, alter photo set storage external,
    alter tags set storage external;
create table changes (like payments, number serial);
create function copy_change() returns trigger language plpgsql as
    $$ begin insert into changes values (new.*); return new; end $$;
create trigger copied after insert or update on payments
    for each row execute function copy_change();
"""
EXPORT = """
copy (
    select id, amount, rate, network, due - date '1970-01-01' as due, {time} as at, label
    from changes order by number
) to stdout csv header
"""


def statements():
    """An INSERT for each row, and some rows later the UPDATE that gives its label."""
    rng, updates = random.Random(0), []
    for id_ in range(1, ROWS + 1):
        amount, rate = rng.randrange(1, 100_000) / 100, round(rng.gauss(0, 1), rng.randrange(6))
        network = rng.choice(["WiFi", "SaaS", "wired"])
        at = datetime(2024, 3, 1) + timedelta(hours=id_, microseconds=rng.randrange(10**6))
        yield (
            f"insert into payments values ({id_}, {amount}, {rate if id_ % 9 else 'null'}, "
            f"'{network}', '{at.date()}', '{at}', '{at}+02', null);"
        )
        label = int(amount / 300 + rate + (network == "WiFi") + rng.gauss(0, 0.3) > 2)
        updates.append(f"update payments set label = {label} where id = {id_};")
        if id_ > IN_SNAPSHOT + LABEL_DELAY:
            yield updates.pop(0)
    yield from updates


def reviews():
    """Each row has one value that is large enough for PostgreSQL to store it apart."""
    for id_ in range(REVIEWS):
        word = ("good", "bad")[id_ % 2]
        row = {"body": word, "photo": word, "tags": word}
        yield id_, row | {list(row)[id_ % 3]: word * 1000}, id_ % 2


def review_statements():
    for id_, row, label in reviews():
        values = "'{body}', '{photo}', array['{tags}']".format(**row)
        yield f"insert into reviews values ({id_}, {values}, null);"
        yield f"update reviews set label = null where id = {id_};"
        yield f"update reviews set label = {label} where id = {id_};"


def connector(name, port):
    return CONNECTORS[name] | {
        "name": name,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "database.hostname": "127.0.0.1",
        "database.port": port,
        "database.user": "postgres",
        "database.dbname": "postgres",
        "plugin.name": "pgoutput",
        "slot.name": name,
        "publication.name": name,
        "table.include.list": "public.payments,public.reviews",
        "topic.prefix": name,
    }


@pytest.fixture(scope="module")
def log(broker):
    with closing(connect(broker.address, "librdkafka", {})) as log:
        yield log


@pytest.fixture(scope="module")
def database(broker, log, tmp_path_factory):
    """The first rows reach Kafka in a snapshot, and the rest as changes. The last is a DELETE."""
    script = list(statements())
    for name in CONNECTORS:
        for table in ("payments", "reviews"):
            log.create_topic(f"{name}.public.{table}", 1, {})
    with servers.postgres() as database:
        database.run(TABLES + "\n".join(script[:IN_SNAPSHOT]))
        connectors = [connector(name, database.port) for name in CONNECTORS]
        with servers.connect(tmp_path_factory.mktemp("connect"), broker.address, connectors):
            streaming = "select count(*) from pg_stat_replication where state = 'streaming'"
            eventually(lambda: int(database.run(streaming)) == len(CONNECTORS), 240)
            database.run("\n".join([*script[IN_SNAPSHOT:], "delete from payments where id = 1;"]))
            database.run("\n".join(review_statements()))
            yield database


def learn(broker, name, source, time, *options):
    """Runs the daemon over a connector's whole topic. Gives its log, and its sums of losses."""
    row = "payload.after" if source == "schemas" else "after"
    paths = ["--features-field", row, "--time-field", f"{row}.{time}"]
    paths += ["--id-field", f"{row}.id", "--label-field", f"{row}.label"]
    unused = [f"--ignore={column}" for column in ("paid_at", "seen_at") if column != time]
    cluster = ["--bootstrap-servers", broker.address, "--name", name]
    with Process(
        *cluster, "--input", f"{source}.public.payments", *paths, *unused, *options
    ) as run:
        run.ready(300).wait_for("skipped_total", 2)  # The DELETE, and its tombstone.
        run.wait_for("examples_total", ROWS)
        losses = [run.metric(f"{loss}_loss_total") for loss in ("hinge", "zero_one")]
        run.stop()
        return run.logs, losses


@pytest.mark.parametrize(
    ("source", "time", "client"),
    [
        ("schemas", "paid_at", "librdkafka"),
        ("schemas", "due", "kafka-python"),
        ("doubles", "paid_at", "kafka-python"),
        ("doubles", "seen_at", "librdkafka"),
    ],
)
def test_the_daemon_matches_replay(database, broker, log, name, tmp_path, source, time, client):
    logs, losses = learn(broker, name, source, time, "--client", client)
    assert dead_letters(log, name) == []
    assert "holds base64" not in logs

    (table := tmp_path / "changes.csv").write_text(database.run(EXPORT.format(time=time)))
    options = ["--time-field=at", *["--ignore=due"] * (time == "due"), "--json"]
    summary = json.loads(cli("replay", table, *options, "--predictions", tmp_path / "out").stdout)
    print(source, time, [loss / ROWS for loss in losses], summary)
    expected = read_jsonl(tmp_path / "out")
    found = published(log, name)
    assert [str(prediction["id"]) for prediction in found] == [p["id"] for p in expected]
    assert [p["score"] for p in found] == pytest.approx([p["score"] for p in expected], abs=1e-9)
    assert (summary["examples"], len(found)) == (ROWS, 2 * ROWS)
    means = [summary["hinge_loss"], summary["zero_one_loss"]]
    assert [loss / ROWS for loss in losses] == pytest.approx(means, abs=1e-9)
    assert summary["zero_one_loss"] < summary["majority_error"] / 2


def test_decimals_without_their_schema_are_warned_of(database, broker, log, name):
    logs, _ = learn(broker, name, "base64", "paid_at")
    [warning] = [line for line in logs.splitlines() if "holds base64" in line]
    assert "'amount'" in warning and "decimal.handling.mode" in warning
    assert dead_letters(log, name) == []
    assert {prediction["id"] for prediction in published(log, name)} == set(range(1, ROWS + 1))


@pytest.mark.parametrize(("source", "row"), [("schemas", "payload.after"), ("doubles", "after")])
def test_an_update_without_its_toasted_column_labels_the_whole_row(
    database, broker, log, name, tmp_path, source, row
):
    topic = f"{source}.public.reviews"
    paths = [f"--features-field={row}", f"--id-field={row}.id", f"--label-field={row}.label"]
    cluster = ["--bootstrap-servers", broker.address, "--name", name]
    with Process(*cluster, "--input", topic, *paths, "--label-wait=1h") as run:
        run.ready(300).wait_for("examples_total", REVIEWS)
        assert run.metric("skipped_total") == REVIEWS
        run.stop()
    assert run.logs.count("REPLICA IDENTITY FULL") == 3
    assert sum(b"__debezium_unavailable_value" in r.value for r in read_topic(log, topic)) > 0
    assert dead_letters(log, name) == []

    whole = []
    for id_, own, label in reviews():
        own |= {"photo": b64encode(own["photo"].encode()).decode(), "tags": [own["tags"]]}
        whole += [{"id": id_, "features": own}, {"id": id_, "label": label}]
    file = write_jsonl(tmp_path / "whole.jsonl", whole)
    cli("replay", file, "--label-wait=1h", "--predictions", tmp_path / "out")
    expected = [(p["id"], p["score"]) for p in read_jsonl(tmp_path / "out")]
    assert [(p["id"], p["score"]) for p in published(log, name)] == expected
    assert expected[-2][1] < 0 < expected[-1][1]
