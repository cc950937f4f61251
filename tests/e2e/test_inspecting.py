"""An operator's three questions, put to the guest."""

import json
from importlib.metadata import version

import pytest

from tests.support.live import STRICT, placement_of
from tests.support.site import NODE, cpus_of, evidence, sleeper

pytestmark = pytest.mark.e2e


def test_why_is_it_pending_what_is_on_the_machine_and_what_would_happen(site, tmp_path):
    def text(*arguments, status=0):
        done = site.guest.numafit(*map(str, arguments))
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def data(*arguments, status=0):
        return json.loads(text(*arguments, "-o", "json", status=status))

    site.start_both()
    [db] = site.run(sleeper("db", 3, annotations=STRICT))
    site.create(sleeper("wide", 5, annotations=STRICT))
    site.refused("wide", "5 CPUs")

    waiting = data("explain", "wide", status=1)
    assert waiting["nearestMiss"] == NODE
    assert "restricted" in [remedy.get("policy") for remedy in waiting["remedies"]]
    site.wait_for(lambda: data("explain", "db")["confirmation"]["state"] == "confirmed", "the node to confirm db")
    assert data("explain", "db")["containers"]["app"]["cpus"] == site.status_of(db).cpus

    [node] = data("nodes")["nodes"]
    free = {0: 2, 1: 4, 2: 4, 3: 4} | {(home := site.cell_of(cpus_of(db))): 1}
    assert [cell["resources"]["cpu"]["free"] for cell in node["cells"]] == list(free.values())
    assert f"db {home} {cpus_of(db)} exclusive" in " ".join(text("nodes", NODE).split())

    snapshot, web = tmp_path / "snapshot.yaml", tmp_path / "web.json"
    snapshot.write_text(text("snapshot"))
    web.write_text(json.dumps(sleeper("web", 2, annotations=STRICT)))
    assert "sleep inf" not in snapshot.read_text()
    files = "-f", snapshot, "-f", web
    planned = {pod["name"]: pod for pod in data("plan", *files, status=1)["pods"]}
    assert planned["wide"]["node"] is None
    # The other three cells have room for five such pods, and `web` itself is the first.
    assert data("plan", *files, "--how-many", "web", status=1)["howMany"]["copies"] == 4
    shown = [("explain", "wide", 1), ("explain", "db", 0), ("nodes", NODE, 0)]
    printed = [f"$ numafit {' '.join(words)}\n{text(*words, status=status).rstrip()}" for *words, status in shown]
    printed.append(f"$ numafit plan ... --how-many web\n{text('plan', *files, '--how-many', 'web', status=1).rstrip()}")

    site.create(json.loads(web.read_text()))
    live = site.bound("web")
    assert (placement_of(live)["cells"], cpus_of(live)) == (
        planned["web"]["cells"],
        planned["web"]["containers"]["app"]["cpus"],
    )
    evidence("the three questions", *printed, f"plan on the snapshot and the scheduler both give web {cpus_of(live)}")


def test_the_image_reads_the_guest_as_its_own_user_on_a_read_only_root(site):
    pod = sleeper("topology", scheduler="default-scheduler")
    pod["spec"]["restartPolicy"] = "Never"
    [container] = pod["spec"]["containers"]
    del container["command"]
    container["resources"] = {}
    # Without runAsUser, the kubelet starts it only if the image itself names a user other than root.
    locked = {"runAsNonRoot": True, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    container |= {"image": site.guest.image.name, "args": ["topology", "-o", "json"], "securityContext": locked}
    site.create(pod)
    site.wait_for(lambda: site.pod("topology")["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end")
    spec = json.loads(site.guest.kubectl("logs", "topology"))["spec"]
    labels = site.guest.image.config["config"]["Labels"]
    assert labels["org.opencontainers.image.version"] == version("numafit")
    assert labels["org.opencontainers.image.revision"]
    cells = ["0-3", "4-7", "8-11", "12-15"]
    assert [cell["cpus"] for cell in spec["cells"]] == spec["l3"] == cells
    assert (spec["sockets"], spec["cores"]) == (["0-7", "8-15"], [f"{cpu}-{cpu + 1}" for cpu in range(0, 16, 2)])
    assert spec["cells"][0]["distances"] == {"0": 10, "1": 12, "2": 21, "3": 21}
    assert spec["cells"][0]["hugepages"]["2Mi"] == 128
    assert {device["address"]: device.get("cell") for device in spec["pci"]}["0000:81:00.0"] == 1
