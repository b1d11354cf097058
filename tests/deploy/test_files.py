"""The files of deploy/, each checked by its own tool."""

import re
import shutil
import tomllib

import kubernetes_validate
import pytest
import yaml

from stream_svm import __version__
from stream_svm.cli.labels import state_dir
from tests.support.deployment import DEPLOY, ROOT, compose_config, manifests, program, run

PROMETHEUS = DEPLOY / "prometheus"


def test_compose_pins_images_and_publishes_on_loopback_only():
    for name, service in compose_config()["services"].items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        for port in service.get("ports", []):
            assert port["host_ip"] == "127.0.0.1", name
            assert service["healthcheck"]["test"], name


def test_grafana_is_pointed_at_what_compose_mounts_and_serves():
    services = compose_config()["services"]
    mounts = {mount["target"]: mount["source"] for mount in services["grafana"]["volumes"]}
    provisioning = ROOT / mounts["/etc/grafana/provisioning"]
    (provider,) = yaml.safe_load((provisioning / "dashboards/stream-svm.yml").read_text())[
        "providers"
    ]
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    folder, _, name = home.rpartition("/")
    assert folder == provider["options"]["path"]
    assert (ROOT / mounts[folder] / name).is_file()
    sources = yaml.safe_load((provisioning / "datasources/prometheus.yml").read_text())
    port = services["prometheus"]["ports"][0]["target"]
    assert sources["datasources"][0]["url"] == f"http://prometheus:{port}"


@pytest.mark.parametrize("kind", ["ConfigMap", "Deployment", "PodDisruptionBudget", "Service"])
def test_manifests_fit_the_kubernetes_schema(kind):
    assert manifests(kind)
    for manifest in manifests(kind):
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_the_deployment_runs_this_version_with_a_standby():
    (deployment,), (settings,) = manifests("Deployment"), manifests("ConfigMap")
    pod = deployment["spec"]["template"]["spec"]
    images = {container["image"] for container in pod["containers"]}
    assert images == {f"stream-svm:{__version__}"}
    assert deployment["spec"]["replicas"] == int(settings["data"]["STREAM_SVM_SHARDS"]) + 1


def test_the_image_installs_every_extra_that_the_product_uses():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    wanted = ",".join(sorted(extras.keys() - {"all", "bench", "dev"}))
    assert extras["all"] == [f"stream-svm[{wanted}]"]
    assert re.search(r"pip install .* '/src\[all\]'", (DEPLOY / "docker/Dockerfile").read_text())


def test_the_state_dir_is_a_volume_in_the_image_in_compose_and_in_kubernetes():
    image = (DEPLOY / "docker/Dockerfile").read_text()
    folder = re.search(r"STREAM_SVM_STATE_DIR=(\S+)", image)[1]
    assert f"\nVOLUME {folder}\n" in image
    assert [each["target"] for each in compose_config()["services"]["daemon"]["volumes"]] == [
        folder
    ]
    pod = manifests("Deployment")[0]["spec"]["template"]["spec"]
    (mount,) = (m for m in pod["containers"][0]["volumeMounts"] if m["mountPath"] == folder)
    assert not mount.get("readOnly")
    assert mount["name"] in {volume["name"] for volume in pod["volumes"]}


def test_the_units_default_state_dir_is_in_the_folder_that_systemd_gives_it(monkeypatch):
    unit = (DEPLOY / "systemd/stream-svm.service").read_text()
    for variable in re.search("Environment=(.*)", unit)[1].split():
        monkeypatch.setenv(*variable.split("="))
    given = "/var/cache/" + re.search("CacheDirectory=(.*)", unit)[1]
    assert state_dir({"state_dir": None}).is_relative_to(given)


def test_systemd_accepts_the_unit(tmp_path):
    text = (DEPLOY / "systemd/stream-svm.service").read_text()
    unit = tmp_path / "stream-svm.service"
    unit.write_text(text.replace("/opt/stream-svm/bin/stream-svm", shutil.which("true")))
    # An unknown setting is only warned of, so the exit status is not enough.
    assert unit.name not in run(program("systemd-analyze"), "verify", unit).stderr


@pytest.mark.parametrize("name", ["prometheus.yml", "kubernetes.yml"])
def test_promtool_accepts_the_configuration_and_its_rules(name, tmp_path):
    config, token = shutil.copytree(PROMETHEUS, tmp_path / "etc") / name, tmp_path / "http-token"
    token.touch()
    config.write_text(config.read_text().replace("/etc/stream-svm/http-token", str(token)))
    checked = run(program("promtool"), "check", "config", "--lint-fatal", config)
    assert "2 rule files found" in checked.stdout


def test_each_alert_fires_and_stays_quiet_when_it_should():
    tested = run(program("promtool"), "test", "rules", PROMETHEUS / "rules_test.yml")
    assert "SUCCESS" in tested.stdout


def test_each_alert_has_a_test_and_a_runbook_entry():
    (group,) = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]:
        name = rule["alert"]
        assert f"alertname: {name}," in (PROMETHEUS / "rules_test.yml").read_text()
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert f"\n## {name}\n" in (ROOT / "docs/runbook.md").read_text()
