"""Real Prometheus scrapes a daemon that has a token, with the jobs of deploy/prometheus."""

import json

import yaml

from stream_svm.broker import free_port
from stream_svm.web.server import serving
from tests.support.deployment import DEPLOY, fetch, program, started, swap, until


def test_the_shipped_jobs_get_in_with_the_token_and_not_without(service, tmp_path):
    token, config = tmp_path / "http-token", tmp_path / "prometheus.yml"
    token.write_text("s3cret\n")
    mounted = {"/etc/stream-svm/http-token": str(token)}
    variants = {
        "kubernetes": ("kubernetes.yml", mounted),
        "uncommented": ("prometheus.yml", mounted | {"# authorization": "authorization"}),
        "commented": ("prometheus.yml", mounted),
    }
    monitor = f"127.0.0.1:{free_port()}"

    def scraped():
        targets = json.loads(fetch(f"http://{monitor}/api/v1/targets")[1])["data"]["activeTargets"]
        errors = {t["scrapePool"]: t["lastError"] for t in targets if t["health"] != "unknown"}
        return len(errors) == len(variants) and errors

    with serving(service, service.registry, ("127.0.0.1", 0), "s3cret") as (host, port):
        jobs = []
        for name, (file, changes) in variants.items():
            text = swap((DEPLOY / "prometheus" / file).read_text(), changes)
            (job,) = yaml.safe_load(text)["scrape_configs"]
            job.pop("dns_sd_configs", None)
            here = {"static_configs": [{"targets": [f"{host}:{port}"]}], "scrape_interval": "1s"}
            jobs.append(job | here | {"job_name": name})
        config.write_text(yaml.dump({"scrape_configs": jobs}))
        options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/tsdb"]
        options += [f"--web.listen-address={monitor}", "--scrape.discovery-reload-interval=100ms"]
        with started([program("prometheus"), *options]) as prometheus:
            until(lambda: prometheus.answers(f"http://{monitor}/-/ready"))
            errors = until(scraped)
    assert errors["kubernetes"] == errors["uncommented"] == ""
    assert "401" in errors["commented"]
