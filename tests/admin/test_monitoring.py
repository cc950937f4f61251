"""The chart's alert rules and dashboard, in a real Prometheus that scrapes a real scheduler and an agent's registry."""

import json
import re
from urllib.parse import urlencode

import pytest
import yaml
from prometheus_client import start_http_server
from prometheus_client.parser import text_string_to_metric_families

from numafit.agent.metrics import AgentMetrics, PodSample
from tests.support.chart import CHART
from tests.support.controlplane import free_port, install, wait_for
from tests.support.helm import rendered
from tests.support.live import Probes, heartbeat, node, pod, topology

ALERTS = CHART / "monitoring" / "alerts.yaml"
DASHBOARD = CHART / "monitoring" / "dashboard.json"
EVERYTHING = {"serviceMonitor": True, "prometheusRule": True, "dashboard": True, "labels": {"release": "mine"}}


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def test_nothing_is_installed_by_default():
    assert not [each for each in rendered() if re.search("monitoring.coreos|grafana|-metrics", json.dumps(each))]


def test_the_chart_carries_the_files_and_the_labels():
    objects = [each for each in rendered(monitoring=EVERYTHING) if each["metadata"].get("labels", {}).get("release")]
    assert sorted(each["kind"] for each in objects) == ["ConfigMap", "PrometheusRule", *["ServiceMonitor"] * 2]
    [dashboard], [rule] = of_kind(objects, "ConfigMap"), of_kind(objects, "PrometheusRule")
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert dashboard["data"] == {"numafit.json": DASHBOARD.read_text()}
    assert rule["spec"] == yaml.safe_load(ALERTS.read_text())


@pytest.mark.parametrize(("agent", "expected"), [(True, ["agent", "scheduler"]), (False, ["scheduler"])])
def test_each_monitor_leads_to_one_program_s_port(plane, agent, expected):
    objects, reached = rendered(monitoring=EVERYTHING, agent={"enabled": agent}), []
    templates = [each["spec"]["template"] for each in objects if each["kind"] in ("Deployment", "DaemonSet")]
    for monitor in of_kind(objects, "ServiceMonitor"):
        wanted = monitor["spec"]["selector"]["matchLabels"].items()
        [service] = [each for each in of_kind(objects, "Service") if wanted <= each["metadata"]["labels"].items()]
        plane.api.create(service, dryRun="All", fieldValidation="Strict")
        [port] = [each for each in service["spec"]["ports"] if each["name"] == monitor["spec"]["endpoints"][0]["port"]]
        [template] = [
            each for each in templates if service["spec"]["selector"].items() <= each["metadata"]["labels"].items()
        ]
        [container] = template["spec"]["containers"]
        assert {"name": port["targetPort"], "containerPort": port["port"]} in container["ports"]
        reached.append(container["name"])
    assert sorted(reached) == expected


class Prometheus(Probes):
    def __init__(self, plane, folder, *targets):
        super().__init__(f"127.0.0.1:{free_port()}")
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "numafit", "honor_labels": True, "static_configs": list(targets)}],
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        flags = f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"
        self.process = plane.spawn(install("prometheus") / "prometheus", *flags, f"--web.listen-address={self.address}")
        self.process.wait_for_log("Server is ready")

    def query(self, expression):
        return json.loads(self.fetch(f"/api/v1/query?{urlencode({'query': expression})}"))["data"]["result"]

    def expect_alerts(self, *names):
        """Those that only wait out their `for` count."""

        def active():
            alerts = json.loads(self.fetch("/api/v1/alerts"))["data"]["alerts"]
            assert not [each for each in alerts if re.search("  |<error", each["annotations"]["summary"])]
            return {each["labels"]["alertname"].removeprefix("Numafit") for each in alerts}

        wait_for(lambda: active() == set(names), lambda: f"{names}, not {active()}")


@pytest.fixture
def agent():
    metrics = AgentMetrics()
    server, _ = start_http_server(0, "127.0.0.1", metrics.registry)
    yield metrics, Probes(f"127.0.0.1:{server.server_port}")
    server.shutdown()
    server.server_close()


def test_every_query_finds_what_the_programs_export(plane, live, agent, tmp_path):
    metrics, agent_probes = agent
    metrics.pods = [PodSample("default", "small", 0.5, 300, 100)]
    metrics.replied("CreateContainer", 0.001)
    machine = topology("m", status={"agent": {"version": "1"}})
    machine["spec"]["devices"] = [{"resource": "nvidia.com/gpu", "id": "0", "cells": [0]}]
    live.create(node("m"), machine, heartbeat("m", 3600), pod("small"))
    scheduler = live.start()
    live.bound("small")

    families = text_string_to_metric_families(scheduler.fetch("/metrics") + agent_probes.fetch("/metrics"))
    exported = {sample.name for family in families for sample in family.samples}
    assert set(re.findall(r"numafit_\w+", ALERTS.read_text() + DASHBOARD.read_text())) - exported == set()

    targets = {"targets": [scheduler.address]}, {"targets": [agent_probes.address], "labels": {"node": "m"}}
    prometheus = Prometheus(plane, tmp_path, *targets)
    try:
        wait_for(lambda: len(prometheus.query("count_over_time(up[1m]) > 1")) == 2, "two scrapes of each program")
        prometheus.expect_alerts()

        live.create(pod("wide", 9))
        live.api.delete(heartbeat("m"))
        metrics.halted.set(1), metrics.conflicts.set(2), metrics.write_errors.inc(), metrics.drift.inc(50)
        metrics.replied("CreateContainer", 1.9)
        agent_faults = "AgentHalted", "PlacementConflict", "CgroupErrors", "Drift", "SlowNriReplies"
        prometheus.expect_alerts("PodsWaiting", "AgentsDown", *agent_faults)

        panels = json.loads(DASHBOARD.read_text().replace("$__rate_interval", "1m").replace("$node", "m"))["panels"]
        queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
        assert queries
        assert [query for query in queries if not prometheus.query(query)] == []

        scheduler.process.stop()
        prometheus.expect_alerts("NoLeader", *agent_faults)
    finally:
        prometheus.process.stop()
