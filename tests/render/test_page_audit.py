import pytest

from tests.support.audit import audited, measured, measurement, rejected, running
from tests.support.browser import DESKTOP, PHONE, needs_chromium
from tests.support.commands import invoke
from tests.support.manifests import machine, node

pytestmark = needs_chromium

MARKUP = "</script><img src=x onerror=alert(1)>"
CLUSTER = [
    machine(cpus=64, memory="256Gi"),
    node("bare"),
    *(running(f"db-{n}", 4, of="db") for n in range(8)),
    *(running(f"web-{n}", 1) for n in range(12)),
    rejected(MARKUP, 8),
    measurement(measured("db-1", "0-127", {0: 4096, 1: 4096})),
]


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_page_says_what_the_json_says(show, tmp_path, size):
    (before := tmp_path / "before.json").write_text(invoke("audit", "-o", "json", manifests=CLUSTER[:-3]).stdout)
    page, found = (
        show(invoke("audit", "--since", before, "-o", "html", manifests=CLUSTER).stdout, size),
        audited(*CLUSTER),
    )
    assert page.texts("#counts b") == ["1", "0", "4Gi", "0", "0", "0", "0", "0", str(found["totals"]["unpinnedCpus"])]
    assert "before: 43" in page.texts(".tile")[-1]
    assert page.texts("#differences li")[0] == f"Pod {MARKUP}rejected-by-kubelet: 0 → 1 new"
    assert page.texts("#gaps li") == found["unseen"]
    page.click("#workloads > .more")
    assert page.focus().startswith("Pod web-")
    assert page.texts("#workloads h3") == [each["workload"].replace("/", " ", 1) for each in found["workloads"]]
    assert page.texts(".remedy") == [
        f"Change: {c['remedy']}" for each in found["workloads"] for c in each["complaints"]
    ]
    assert page.evaluate(
        "[document.querySelectorAll('img').length, document.documentElement.scrollWidth > innerWidth]"
    ) == [0, False]
    assert page.least_contrast("dark" if size is PHONE else "light")[0] >= 4.5
    page.type("#q", "default/db-1")
    assert page.texts(".complaint .name") == ["db-1", "db-1"]
    page.choose("#kind", "remote-memory")
    assert page.texts(".complaint .badge") == ["remote-memory"]
