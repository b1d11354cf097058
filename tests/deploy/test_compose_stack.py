"""docker-compose.yml without the containers: its Kafka, producer, daemon and Prometheus.

Prometheus also scrapes a standby, and a second model with two shards.
"""

import json
import math
import re
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import yaml

from stream_svm.broker import free_port, java
from stream_svm.demo.stream import examples
from stream_svm.log.connect import connect
from tests.support.daemon import Process
from tests.support.deployment import (
    DEPLOY,
    compose_config,
    environment,
    fetch,
    program,
    run,
    started,
    swap,
    until,
)
from tests.support.kafka import require_kafka
from tests.support.topics import send

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/stream-svm.json").read_text())
PANELS = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"]}
SHARDED_ROWS = 400
WAIT = ["--label-wait", "1h"]


def loopback():
    return f"127.0.0.1:{free_port()}"


def service(name, addresses):
    return json.loads(swap(json.dumps(compose_config()["services"][name]), addresses))


def topics_tool(command):
    script, *arguments = command
    assert script == "/opt/kafka/bin/kafka-topics.sh"
    return java.run_tool("org.apache.kafka.tools.TopicCommand", *arguments).decode()


@contextmanager
def compose_kafka(folder, addresses):
    """Turns the variables into properties as Kafka's image does, and adds none."""
    variables = service("kafka", addresses | {"/var/lib/kafka/data": f"{folder}/data"})[
        "environment"
    ]
    cluster, file = variables.pop("CLUSTER_ID"), folder / "server.properties"
    file.write_text(
        "".join(
            f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
            for name, value in variables.items()
        )
    )
    java.run_tool("kafka.tools.StorageTool", "format", "-t", cluster, "-c", str(file))
    with (folder / "kafka.log").open("wb") as output:
        jvm = java.spawn("kafka.Kafka", [str(file)], output)
    try:
        yield
    finally:
        jvm.kill()
        jvm.communicate()


@contextmanager
def compose_daemon(addresses, http):
    daemon = service("daemon", addresses | {"0.0.0.0:8000": http, "127.0.0.1:8000": http})
    with started(
        ["stream-svm", *daemon["command"], "--threshold", "0.7", *WAIT], daemon["environment"]
    ) as child:
        until(lambda: child.answers(f"http://{http}/readyz"))
        run(*daemon["healthcheck"]["test"][1:], env=environment())
        yield


@contextmanager
def prometheus(folder, address, targets, sharded):
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    groups = config["scrape_configs"][0]["static_configs"]
    assert groups[0]["targets"] == ["daemon:8000"]
    groups[0]["targets"] = targets
    groups.append({"targets": sharded, "labels": {"model": "sharded"}})
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    options = {
        "config.file": folder / "prometheus.yml",
        "storage.tsdb.path": folder / "tsdb",
        "web.listen-address": address,
    }
    with started([program("prometheus"), *(f"--{k}={v}" for k, v in options.items())]) as child:
        until(lambda: child.answers(f"http://{address}/-/ready"))
        yield


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    require_kafka()
    program("prometheus")
    folder = tmp_path_factory.mktemp("compose")
    kafka, host, controller, active, standby, monitor = (loopback() for _ in range(6))
    addresses = {"kafka:19092": kafka, "127.0.0.1:9092": host, "kafka:19093": controller}
    addresses |= {"//:19092": f"//{kafka}", "//:9092": f"//{host}", "//:19093": f"//{controller}"}
    with ExitStack() as running:
        running.enter_context(compose_kafka(folder, addresses))
        topic, producer = service("topic", addresses), service("producer", addresses)
        topics_tool(topic["entrypoint"] + topic["command"])
        log = running.enter_context(closing(connect(host, "librdkafka", {})))
        log.create_topic("halves", 2, {})
        options = ["--bootstrap-servers", kafka, "--input", "halves", "--name", "sharded"]
        options += ["--flag-rate", "30%", *WAIT]
        halves = [running.enter_context(Process(*options, "--shards", 2)) for _ in range(2)]
        running.enter_context(started(producer["entrypoint"] + producer["command"]))
        running.enter_context(compose_daemon(addresses, active))
        sharded = [f"127.0.0.1:{half.port}" for half in halves]
        running.enter_context(prometheus(folder, monitor, [active, standby], sharded))
        running.enter_context(compose_daemon(addresses, standby))
        until(lambda: [half.ready().metric("owned_shards") for half in halves] == [1, 1])

        stack = SimpleNamespace(addresses=addresses, daemons=[active, standby], monitor=monitor)
        # A rate needs a sample from before the counter rose.
        until(lambda: query(stack, "sum(stream_svm_owned_shards * stream_svm_ready)") == [3])
        until(lambda: query(stack, "sum(stream_svm_ready)") == [4])
        rows = examples()
        first, *others = (json.loads(next(rows)) for _ in range(SHARDED_ROWS))
        late = [{"id": "late", part: first[part]} for part in ("features", "label")]
        send(log, "halves", late + others)
        send(log, "examples", late)
        yield stack


def api(stack, path, **parameters):
    status, text = fetch(f"http://{stack.monitor}/api/v1/{path}?{urlencode(parameters)}")
    assert status == 200, text
    return json.loads(text)["data"]


def series(stack, expression, model="phishing"):
    expression = swap(expression, {"$model": model, "$__rate_interval": "5m"})
    return api(stack, "query", query=expression)["result"]


def query(stack, expression, model="phishing"):
    """The values that a query returns, leaving out NaN."""
    values = (float(each["value"][1]) for each in series(stack, expression, model))
    return [value for value in values if not math.isnan(value)]


def drawn(stack, title, model):
    """A panel's lines as they now stand, by legend."""
    return {
        re.sub(r"{{(\w+)}}", r"{\1}", target["legendFormat"]).format(**each["metric"]): float(
            each["value"][1]
        )
        for target in PANELS[title]
        for each in series(stack, target["expr"], model)
    }


def rules(stack, kind):
    return [rule for group in api(stack, "rules", type=kind)["groups"] for rule in group["rules"]]


def test_kafkas_health_check_passes(stack):
    check = service("kafka", stack.addresses)["healthcheck"]["test"]
    assert "phishing.predictions" in topics_tool(check[1:]).split()


def test_promtool_accepts_the_metrics_of_active_and_standby(stack):
    for address in stack.daemons:
        text = fetch(f"http://{address}/metrics")[1]
        assert "stream_svm_examples_total" in text
        run(program("promtool"), "check", "metrics", input=text)


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_the_dashboard_returns_data(stack, title):
    for target in PANELS[title]:
        for model in ("phishing", "sharded"):
            print(model, target["expr"])
            until(lambda: query(stack, target["expr"], model), 60)  # noqa: B023
        assert query(stack, target["expr"], "another") == []


def test_every_query_of_the_challengers_dashboard_returns_data(stack):
    dashboard = json.loads((DEPLOY / "grafana/dashboards/challenger.json").read_text())
    chosen = {"$champion": "phishing", "$challenger": "sharded", "$window": "15m"}
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            print(expression := swap(target["expr"], chosen))
            until(lambda: len(query(stack, expression)) == 1, 60)


def test_the_dashboard_offers_each_model_by_name(stack):
    (variable,) = (each for each in DASHBOARD["templating"]["list"] if each["name"] == "model")
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    assert api(stack, f"label/{label}/values", **{"match[]": selector}) == ["phishing", "sharded"]


def test_the_dashboard_adds_up_shards_and_standbys(stack):
    one = {"active": 1, "standby": 1, "shards served": 1, "shards": 1}
    two = {"active": 2, "standby": 0, "shards served": 2, "shards": 2}
    assert drawn(stack, "Processes", "phishing") == one
    assert drawn(stack, "Processes", "sharded") == two
    learned = 'sum(stream_svm_examples_total{model="sharded"})'
    until(lambda: query(stack, learned) == [SHARDED_ROWS], 30)
    until(lambda: drawn(stack, "Model size", "sharded")["step"] == SHARDED_ROWS, 30)
    for model in ("phishing", "sharded"):
        losses = drawn(stack, "Hinge and 0-1 loss", model)
        assert 0 < losses["0-1 loss"] < min(losses["hinge loss"], losses["majority baseline"])
        assert sum(drawn(stack, "Margin zones", model).values()) == pytest.approx(1)


def test_every_recording_rule_records_both_models(stack):
    names = [rule["name"] for rule in rules(stack, "record")]
    assert len(names) == 9
    until(lambda: all(len(query(stack, name)) == 2 for name in names), 30)


def test_every_alert_finds_its_metrics_and_is_quiet(stack):
    alerts = rules(stack, "alert")
    assert {rule["health"] for rule in alerts} == {"ok"}
    for rule in alerts:
        for selector in re.findall(r"[\w:]*stream_svm_[\w:]+|up{.*?}", rule["query"]):
            until(lambda: query(stack, selector), 30)  # noqa: B023

    def quiet():
        print(raised := [r["name"] for r in rules(stack, "alert") if r["state"] != "inactive"])
        return not raised

    until(quiet, 30)
