"""Lent and quiet cores, judged by the guest kernel's own accounting and by its /proc/irq."""

import json

import pytest

from numafit.model.cpuset import format_list, ids_of, parse_list
from tests.support.live import STRICT, placement_of
from tests.support.paths import ROOT
from tests.support.site import AGENT, ALL_CPUS, cpus_of, evidence, pool_without, sleeper

pytestmark = [pytest.mark.e2e, pytest.mark.parametrize("site", ["containerd-2", "v1"], indirect=True)]

SHARES = (ROOT / "tools" / "testbed" / "guest" / "shares.py").read_text()
QUIET = {"numafit.io/smt": "isolate", "numafit.io/interrupts": "away"}


def interrupts(site):
    listing = site.guest.exec("sh", "-c", "cd /proc/irq; grep . */smp_affinity_list default_smp_affinity")
    values = dict(line.split(":") for line in listing.splitlines())
    return {name: int(text, 16) if "default" in name else parse_list(text) for name, text in values.items()}


def test_cores_are_lent_and_kept_quiet_until_they_are_released(site):
    before = interrupts(site)
    site.start_both(steerInterrupts=True)
    batch = sleeper("batch", annotations={"numafit.io/bind": "borrow"})
    del batch["spec"]["containers"][0]["resources"]
    lender, quiet, batch = site.run(
        sleeper("lender", 2, annotations=STRICT | {"numafit.io/lend": "idle"}),
        sleeper("quiet", 1, annotations=QUIET),
        batch,
    )
    core = f"{cpus_of(quiet)},{placement_of(quiet)['initContainers']['idle siblings']['cpus']}"
    site.settles(batch, cpus=pool_without(core))
    site.settles(quiet, cpus=cpus_of(quiet))
    idle_file = f"{site.cgroup_of(batch, 'cpu')}/../cpu.idle"
    assert site.guest.exec("cat", idle_file).strip() == "1"
    a_borrower_gets_only_what_the_lender_leaves(site, lender, batch)

    def steered():
        """Those that the kernel manages itself cannot move, and the agent must name them."""
        left = [name.partition("/")[0] for name, cpus in interrupts(site).items() if cpus & parse_list(core)]
        said = " ".join(site.report()["status"]["agent"].get("warnings", ()))
        named = parse_list(said.split()[1].strip("'")) if "may still fire" in said else 0
        return sorted(left) == sorted(map(str, ids_of(named))) and [left, said]

    left, said = site.wait_for(steered, "the interrupts to leave")
    moved = sum(cpus != before.get(name) for name, cpus in interrupts(site).items())
    assert moved > len(left)
    assert site.guest.numafit("release", "--timeout=600").returncode == 0
    assert (interrupts(site), site.guest.exec("cat", idle_file).strip()) == (before, "0")
    assert site.limits(batch)[0].cpus == site.limits(lender)[0].cpus == ALL_CPUS
    assert site.guest.numafit("release", "--resume", "--timeout=600").returncode == 0
    site.wait_for(steered, "the interrupts to leave again")
    site.remove(quiet)
    site.wait_for(lambda: interrupts(site) == before, "the interrupts to return")
    evidence(
        f"interrupts on {site.machine}",
        f"{moved} of {len(before)} left CPUs {format_list(parse_list(core))}, and returned both times",
        f"the agent said: {said or 'nothing'}",
    )


def a_borrower_gets_only_what_the_lender_leaves(site, lender, batch):
    def shares(*pods):
        cpus, folders = ids_of(parse_list(cpus_of(lender))), [site.cgroup_of(each, "cpu") for each in pods]
        return json.loads(site.guest.exec("python3", "-", json.dumps(cpus), "15", *folders, stdin=SHARES))

    def seconds(kind, name):
        return site.agent.metric(f"numafit_pod_cpu_{kind}_seconds_total", pod=name)

    lent, borrowed = seconds("lent", "lender"), seconds("borrowed", "batch")
    [got] = shares(batch)
    lent, borrowed = seconds("lent", "lender") - lent, seconds("borrowed", "batch") - borrowed
    [alone], (kept, _) = shares(lender), shares(lender, batch)
    site.signal(agent := site.running_with(AGENT), "SIGSTOP")
    try:
        without_agent, _ = shares(lender, batch)
    finally:
        site.signal(agent, "SIGCONT")
    evidence(
        f"lending CPUs {cpus_of(lender)} on {site.machine}",
        f"the borrower gets {got:.1%} of an idle lender's CPUs; metrics: {lent:.1f} s lent, {borrowed:.1f} s borrowed",
        f"a busy lender gets {alone:.1%} alone, {kept:.1%} beside it, and {without_agent:.1%} with the agent stopped",
    )
    assert got >= 0.9
    assert min(kept, without_agent) >= 0.95 * alone
    assert 25 < lent <= borrowed
    assert seconds("idle", "quiet") > 25
