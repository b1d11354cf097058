"""The commands and settings of the Kubernetes and systemd files, run for real."""

import json
import re
import shlex
import tomllib
from contextlib import ExitStack, closing

import pytest
import yaml

from stream_svm.broker import free_port
from stream_svm.log.connect import connect
from tests.support.deployment import (
    DEPLOY,
    environment,
    fetch,
    manifests,
    run,
    started,
    swap,
    until,
)
from tests.support.topics import published, send

EXAMPLE = {"id": "a", "features": {"amount": 3, "country": "NL"}}
TRACE_CACHE = {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}


def kernels(output):
    """The compiled functions that a process loaded or made, from numba's trace."""
    return set(re.findall(r"data (?:loaded from|saved to) '.*/(.+\.nbc)'", output))


def described(home, token):
    return json.loads(fetch(f"{home}/model", token=token)[1])


def write_secret(secret, settings, folder):
    """The example's file, with this broker's user, password and certificate authority."""
    ours = [f"{key}={settings[key]}" for key in ("sasl.username", "sasl.password")]
    text = secret["kafka.properties"] + "\n".join(ours)
    (folder / "kafka.properties").write_text(
        f"{text}\nssl.ca.location={settings['ssl.ca.location']}\n"
    )


@pytest.fixture
def pod(secure_broker, name, tmp_path):
    """Starts a replica as the Deployment describes it, and waits for its probes."""
    (deployment,), (settings,) = manifests("Deployment"), manifests("ConfigMap")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    secret = yaml.safe_load((DEPLOY / "kubernetes/secret.example.yaml").read_text())["stringData"]
    write_secret(secret, secure_broker.sasl(), tmp_path)
    assert container["envFrom"] == [{"configMapRef": settings["metadata"]}]
    variables = dict(settings["data"])
    for variable in container["env"]:
        reference = variable["valueFrom"].get("secretKeyRef")
        variables[variable["name"]] = secret[reference["key"]] if reference else name

    def start():
        http = f"127.0.0.1:{free_port()}"
        places = {
            "kafka.example.com:9093": secure_broker.address,
            f"0.0.0.0:{container['ports'][0]['containerPort']}": http,
            "/etc/stream-svm": str(tmp_path),
            "examples": name,
        }
        command = ["stream-svm", *(swap(word, places) for word in container["args"])]
        swapped = {key: swap(value, places) for key, value in variables.items()}
        child = running.enter_context(started(command, swapped | TRACE_CACHE))
        probes = [container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
        until(lambda: all(child.answers(f"http://{http}{p['httpGet']['path']}") for p in probes))
        return child, f"http://{http}"

    with ExitStack() as running:
        yield start


def test_two_pods_learn_and_fail_over_on_the_kernels_in_the_image(secure_broker, name, pod):
    warmed = run("stream-svm", "compile", env=environment(TRACE_CACHE)).stdout
    token = "replace-me"
    with closing(connect(secure_broker.open_address, "librdkafka", {})) as log:
        log.create_topic(name, 1, {})
        (first, first_home), (second, second_home) = pod(), pod()
        send(log, name, [EXAMPLE, {"id": "a", "label": 1}])
        until(lambda: described(second_home, token)["step"] == 1, 30)
        roles = [described(home, token)["role"] for home in (first_home, second_home)]
        assert roles == ["active", "standby"]
        assert fetch(f"{first_home}/model")[0] == 401
        body = json.dumps(EXAMPLE).encode()
        assert fetch(f"{second_home}/predict?explain=true", body, token)[0] == 200

        first.stop()
        send(log, name, [EXAMPLE | {"id": "b"}])
        until(lambda: len(published(log, name)) == 2, 60)
        assert [(each["id"], each["step"]) for each in published(log, name)] == [("a", 0), ("b", 1)]
    used = kernels(first.output.read_text() + second.output.read_text())
    assert used
    assert used <= kernels(warmed)


def test_the_systemd_unit_runs_the_daemon(broker, name, tmp_path):
    http = f"127.0.0.1:{free_port()}"
    config = (DEPLOY / "systemd/config.toml").read_text()
    given = tomllib.loads(config)
    places = {given["bootstrap-servers"]: broker.address, given["http"]: http}
    places |= {f'"{given["name"]}"': f'"{name}"', f'"{given["input"][0]}"': f'"{name}"'}
    (tmp_path / "config.toml").write_text(swap(config, places))
    (tmp_path / "kafka.properties").touch()
    unit = (DEPLOY / "systemd/stream-svm.service").read_text().replace("\\\n", " ")
    paths = {"/opt/stream-svm/bin/": ""}
    paths |= dict.fromkeys(["/etc/stream-svm", "${CREDENTIALS_DIRECTORY}"], str(tmp_path))
    command = [swap(word, paths) for word in shlex.split(re.search("ExecStart=(.*)", unit)[1])]

    with closing(connect(broker.address, "librdkafka", {})) as log:
        log.create_topic(name, 1, {})
        send(log, name, [EXAMPLE | {"label": 1}])
        with started(command) as child:
            until(lambda: child.answers(f"http://{http}/readyz"))
            until(lambda: described(f"http://{http}", None)["step"] == 1, 30)
            child.stop()
        assert [each["id"] for each in published(log, name)] == ["a"]
