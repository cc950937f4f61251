"""Lent cores, steered interrupts and the measure of idle time, on a scratch node."""

import errno

import pytest

from numafit.agent import idle
from numafit.host import interrupts
from numafit.host.cgroups import write_value
from tests.support.node import placed, uid_of
from tests.support.rig import Rig
from tests.support.sysfs import write_files

CORES = [f"{first}-{first + 1}" for first in range(0, 16, 2)]
LENDS = {"lends": True}
BORROWER = placed("0-15", exclusive=False, entry={"followsPool": True}, terms={"borrows": True})
IRQS = {
    "default_smp_affinity": "ffff",
    "1/smp_affinity_list": "0-15",
    "2/smp_affinity_list": "3",
    "3/smp_affinity_list": "9",
}


@pytest.fixture(params=[True, False], ids=["v2", "v1"])
def rig(request, tmp_path, monkeypatch):
    write_files(tmp_path / "proc" / "irq", IRQS)
    return Rig(tmp_path, monkeypatch, v2=request.param, cores=CORES)


async def lending(rig):
    rig.run("lender", 3, placed("2-4", terms=LENDS))
    rig.run("owner", 2, placed("5-6"))
    rig.run("web", 1)
    rig.run("batch", 0, BORROWER, qos="besteffort")
    for _ in range(3):
        await rig.step()


async def test_a_borrower_gets_lent_cpus_only_at_idle_priority_and_release_undoes_it(rig):
    await lending(rig)
    assert (rig.node.get("cpus", "batch"), rig.node.get("cpus", "web")) == ("0-3,8-15", "0-1,7-15")
    writes, node = rig.node.writes, rig.node
    assert writes.index((node.file("idle", "batch", None), "1")) < writes.index(
        (node.file("cpus", "batch"), "0-3,8-15")
    )
    rig.controller.store.mark_released(True)
    await rig.step()
    await rig.step()
    assert (rig.node.get("idle", "batch", None), rig.node.get("cpus", "batch")) == ("0", "0-15")
    assert not rig.controller.state.unrestored


async def test_it_loses_them_when_idle_priority_cannot_be_restored(rig):
    await lending(rig)
    rig.node.set("idle", "0", "batch", None)
    rig.node.broken[rig.node.file("idle", "batch", None)] = errno.EINVAL
    await rig.step()
    await rig.step()
    assert rig.node.get("cpus", "batch") == "0-1,8-15"


async def test_an_old_kernel_lends_nothing_and_says_so(rig):
    (rig.node.folder("cpu", "kubepods.slice") / "cpu.idle").unlink()
    await lending(rig)
    assert (rig.node.get("cpus", "batch"), "lend" in rig.report.agent.features) == ("0-1,8-15", False)
    assert "no CPU is lent" in rig.report.agent.warnings[0]


def affinities(rig):
    return [(rig.node.paths.procfs / "irq" / name).read_text().strip() for name in IRQS]


async def test_interrupts_leave_a_quiet_core_and_return_after_a_restart(rig):
    rig.run("owner", 2, placed("4-5"))
    rig.run("quiet", 1, placed("2", terms={"quiet": True}))
    await rig.step()
    assert affinities(rig) == ["fff3", "0-1,4-15", "0-1,6-7", "9"]
    # A new interrupt starts with the narrowed default, and another program moves an old one onto the core.
    write_files(rig.node.paths.procfs / "irq", {"4/smp_affinity_list": "0-1,4-15", "3/smp_affinity_list": "2,9"})
    await rig.step()
    assert affinities(rig)[3] == "9"
    rig.delete("quiet")
    rig.node.stop("quiet")
    rig.restart()
    await rig.step()
    assert affinities(rig) == ["ffff", "0-15", "3", "2,9"]
    assert (rig.node.paths.procfs / "irq/4/smp_affinity_list").read_text() == "0-15\n"
    assert not rig.controller.state.interrupts


async def test_an_interrupt_that_cannot_move_is_named_and_does_not_hold_up_release(rig, monkeypatch):
    def write(file, value):
        if "/2/" in file:
            raise OSError(errno.EIO, "Input/output error")
        write_value(file, value)

    monkeypatch.setattr(interrupts, "write_value", write)
    rig.run("quiet", 2, placed("2-3", terms={"quiet": True}))
    assert "interrupts '2' may still fire on CPUs 2-3" in (await rig.step()).agent.warnings[0]
    rig.controller.store.mark_released(True)
    await rig.step()
    assert (affinities(rig), rig.controller.state.interrupts) == (list(IRQS.values()), {})


async def test_idle_time_is_counted_by_pod_and_reported_once_a_minute_at_most(rig, monkeypatch):
    await lending(rig)
    clock, busy = [0], dict.fromkeys(range(16), 0)
    monkeypatch.setattr(idle, "monotonic", lambda: clock[0])
    meter = idle.IdleMeter(rig.controller)

    async def passes(seconds, *busy_cpus):
        """The borrower runs on CPU 2, and the lender on CPU 3."""
        clock[0] += seconds
        busy.update({cpu: busy[cpu] + seconds for cpu in busy_cpus})
        lines = (f"cpu{cpu} {spent * 100} 0 0 {(clock[0] - spent) * 100} 0 0 0 0" for cpu, spent in busy.items())
        write_files(rig.node.paths.procfs, {"stat": "\n".join(lines)})
        for group, spent in (("batch", None), busy[2]), (("lender", "app"), busy[3]):
            write_files(rig.node.folder("cpu", rig.node.groups[group]), {"cpu.stat": f"usage_usec {spent * 10**6}"})
            write_files(rig.node.folder("cpuacct", rig.node.groups[group]), {"cpuacct.usage": spent * 10**9})
        return await meter.spare(rig.view)

    assert [await passes(0), await passes(60, 2, 3)] == [None, 11_000]
    assert (meter.totals[uid_of("lender")], meter.totals[uid_of("batch")]) == ((60, 60, 0), (0, 0, 60))
    assert [await passes(59, *range(16)), await passes(1, *range(16))] == [11_000, 1000]
    assert await passes(20, *range(16)) == await passes(40, *range(15)) == 1000  # less than a step
