"""A strict pod is resized in place by the real kubelet, while the scheduler and the agent are killed."""

from contextlib import suppress

import pytest

from numafit.model.cpuset import parse_list
from tests.support.live import STRICT, condition, placement_of, resize
from tests.support.site import AGENT, container_id, cpus_of, evidence, neighbour, pool_without, sleeper

pytestmark = [pytest.mark.e2e, pytest.mark.parametrize("site", ["containerd-2", "v1"], indirect=True)]

MI = 1 << 20


def test_pins_follow_a_resize(site):
    scheduler = site.start_both()
    # The first fills cell 0, so that the second has a cell to grow in.
    [pinned] = site.run(sleeper("pinned", 2, annotations=STRICT))
    db, other = site.run(sleeper("db", 2, annotations=STRICT), neighbour())
    [cell], lines = placement_of(db)["cells"], []

    def allocated(cpus, memory):
        resize(site.api, db, cpus, memory)
        size = {"cpu": str(cpus), "memory": memory}
        site.wait_for(lambda: site.pod("db")["status"]["containerStatuses"][0]["resources"]["requests"] == size)

    def in_force(count, mib, mems):
        """Wait for the placement of this size, and check it against the kernel."""

        def settled():
            placement = placement_of(now := site.pod("db"))
            memory = sum(each.get("memory", 0) for each in placement["charges"].values())
            sized = (parse_list(cpus_of(now)).bit_count(), memory) == (count, mib * MI)
            return sized and "initContainers" not in placement and now

        now = site.wait_for(settled, f"a placement of {count} CPUs")
        site.settles(now, cpus=cpus_of(now), mems=mems, quota="max")
        site.settles(other, cpus=pool_without(cpus_of(now), cpus_of(pinned)))
        site.settles(pinned, cpus=cpus_of(pinned))
        assert (container_id(now), site.status_of(now)) == (container_id(db), (cpus_of(now), mems))
        lines.append(f"{count} CPUs, {mib}Mi: {site.status_of(now)}; charges {placement_of(now)['charges']}")
        return now

    in_force(2, 64, str(cell))
    scheduler.process.kill()
    allocated(4, "128Mi")
    site.settles(db, cpus=cpus_of(db), mems="0-3")  # the agent alone keeps it from being killed
    site.start_scheduler()
    grown = in_force(4, 128, str(cell))
    assert not parse_list(cpus_of(db)) & ~parse_list(cpus_of(grown))
    assert placement_of(grown)["charges"] == {str(cell): {"cpu": 4000, "memory": 128 * MI}}

    site.signal(agent := site.running_with(AGENT), "SIGSTOP")
    allocated(1, "128Mi")
    site.wait_for(lambda: "initContainers" in placement_of(site.pod("db")), "three CPUs to be held as given up")
    with suppress(RuntimeError):  # on a slow host, its liveness probe has it killed first
        site.signal(agent, "SIGKILL")
    site.restarted(agent)
    shrunk = in_force(1, 128, str(cell))
    assert placement_of(shrunk)["charges"] == {str(cell): {"cpu": 1000, "memory": 128 * MI}}

    allocated(1, "3000Mi")
    unmet = condition(in_force(1, 3000, "0-3"), "numafit.io/PolicyMet")
    assert (unmet["status"], site.event("db", "PolicyNotMet")["note"]) == ("False", unmet["message"])
    site.guest.kubectl("exec", "db", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=2000M", "count=1")
    assert "default/db was resized" in " ".join(site.guest.numafit("doctor").stdout.split())
    allocated(1, "128Mi")
    assert condition(in_force(1, 128, str(cell)), "numafit.io/PolicyMet")["status"] == "True"
    evidence(
        f"resizes of one container on {site.machine}", *lines, f"at 3000Mi, of which it used 2000: {unmet['message']}"
    )
