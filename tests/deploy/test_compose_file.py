"""What Docker Compose makes of docker-compose.yml, and what the image is built from."""

import re
from pathlib import Path

import yaml

from tests.deploy.stack import compose_config
from tests.support.processes import ROOT


def test_every_service_is_checked_and_only_on_loopback():
    services = compose_config()["services"]
    assert {name for name in services if not services[name].get("profiles")} == {
        *("kafka", "scheduler", "recorder", "server", "mosquitto", "bridge", "agent")
    }
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert "--run" not in (service.get("command") or ())
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()


def test_the_image_gets_its_files_and_does_not_run_as_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copied = {
        name
        for names in re.findall(r"^COPY (\w.*) \S+$", dockerfile, re.M)
        for name in names.split()
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)
    assert re.search(r"^USER [1-9]", dockerfile.rpartition("FROM")[2], re.M)
    assert 'ENTRYPOINT ["berth"]' in dockerfile


def test_grafana_is_pointed_at_prometheus_and_the_dashboard():
    services = compose_config()["services"]
    mounts = {v["target"]: Path(v["source"]) for v in services["grafana"]["volumes"]}
    provisioning = mounts["/etc/grafana/provisioning"]
    sources = yaml.safe_load((provisioning / "datasources/prometheus.yml").read_text())
    port = services["prometheus"]["ports"][0]["target"]
    assert sources["datasources"][0]["url"] == f"http://prometheus:{port}"
    providers = yaml.safe_load((provisioning / "dashboards/berth.yml").read_text())
    assert (mounts[providers["providers"][0]["options"]["path"]] / "berth.json").exists()
