import json
import subprocess
import sys

import aiohttp
import pytest
from prometheus_client import CollectorRegistry, Gauge

from numafit.model.errors import InputError
from numafit.service.probes import serve_probes
from tests.support.controlplane import free_port


async def fetch(port, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as response:
        return response.status, await response.text()


async def test_serves_health_readiness_and_fresh_metrics():
    registry, reasons = CollectorRegistry(), ["", "listing pods"]
    scrapes = Gauge("scrapes", "", registry=registry)

    async def count():
        scrapes.inc()

    async with serve_probes(None, free_port(), registry, reasons.pop, count) as port:
        assert await fetch(port, "/healthz") == (200, "ok\n")
        assert await fetch(port, "/readyz") == (503, "listing pods\n")
        assert await fetch(port, "/readyz") == (200, "ok\n")
        assert "scrapes 1.0" in (await fetch(port, "/metrics"))[1]


async def test_the_default_port_gives_way_but_a_chosen_one_does_not():
    default, registry = free_port(), CollectorRegistry()
    async with (
        serve_probes(None, default, registry, str) as first,
        serve_probes(None, default, registry, str) as second,
    ):
        assert first == default != second
        with pytest.raises(InputError, match=f"cannot listen on 127.0.0.1:{default}"):
            await serve_probes(f"127.0.0.1:{default}", default, registry, str).__aenter__()


@pytest.mark.parametrize("address", ["9720", "localhost", "localhost:99999"])
async def test_a_bad_address_is_explained(address):
    with pytest.raises(InputError, match="write HOST:PORT"):
        await serve_probes(address, 0, CollectorRegistry(), str).__aenter__()


def test_a_log_record_is_one_line_of_json():
    script = """if True:
        import logging
        from numafit.service.logs import configure_logs
        configure_logs()
        logging.getLogger("numafit.test").debug("hidden")
        logging.getLogger("numafit.test").info("bound", extra={"pod": "a\\nb", "cpus": 4})"""
    record = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr)
    assert record.pop("time")
    assert record == {"level": "info", "logger": "numafit.test", "message": "bound", "pod": "a\nb", "cpus": 4}
