"""Steers interrupts off the CPUs of the pods that ask for it, and back."""

import asyncio
from collections.abc import Mapping

from numafit.agent.decide import NodeCpus
from numafit.agent.enforcer import Enforcer
from numafit.agent.state import Steered
from numafit.agent.survey import View
from numafit.host.interrupts import DEFAULT, Interrupts
from numafit.model.cpuset import CpuSet, format_list, mask_of, union
from numafit.model.errors import shown


class Steering:
    def __init__(self, interrupts: Interrupts, enforcer: Enforcer) -> None:
        self.available = interrupts.writable()
        self.problem = ""
        self._interrupts, self._enforcer = interrupts, enforcer

    async def sweep(self, view: View) -> None:
        """It reads nothing while no pod asks and nothing is left to restore."""
        enforcer, records = self._enforcer, self._enforcer.state.interrupts
        quiet, exclusive = self._cpus(view)
        if not (quiet or records):
            self.problem = ""
            return
        try:
            now = await asyncio.to_thread(self._interrupts.read)
        except OSError as error:
            self.problem = f"cannot read {error.filename}: {error.strerror}; check --irq-dir"
            return
        originals = _originals(now, records)
        goals = {name: _goal(enforcer.machine, cpus, quiet, exclusive) for name, cpus in originals.items()}
        changes = {name: goal for name, goal in goals.items() if goal != now[name]}
        # Saved first, with both values that a crash may leave behind.
        enforcer.state.interrupts = {
            name: Steered(cpus, (now[name], goals[name]))
            for name, cpus in originals.items()
            if cpus != goals[name] or name in changes
        }
        enforcer.save()
        failed = await asyncio.to_thread(self._write, changes) if changes else {}
        enforcer.state.interrupts = {
            name: Steered(originals[name], (cpus,))
            for name in enforcer.state.interrupts
            if (cpus := now[name] if name in failed else goals[name]) != originals[name]
        }
        enforcer.metrics.steered.set(len(enforcer.state.interrupts))
        enforcer.save()
        self.problem = _describe(failed, quiet)

    def _cpus(self, view: View) -> tuple[CpuSet, CpuSet]:
        """The cores of the pods that ask, since a sibling thread's interrupt stalls both; and all exclusive CPUs."""
        enforcer, quiet, exclusive = self._enforcer, 0, 0
        for uid, tenant in enforcer.state.tenants.items() if not enforcer.released else ():
            if tenant.ended:
                continue
            granted = enforcer.allotment.granted.get(uid) if enforcer.enforcing else None
            given = union(entry.cpus for entry in view.checkpoints.pods.get(uid, ()) if not entry.init)
            cpus = granted.placement.exclusive_cpus if granted else given
            exclusive |= cpus
            quiet |= cpus if tenant.claim.placement.terms.quiet else 0
        return quiet | union(core for core in enforcer.machine.cores if core & quiet), exclusive

    def _write(self, changes: Mapping[str, CpuSet]) -> dict[str, str]:
        failed = {}
        for name, cpus in changes.items():
            try:
                self._interrupts.write(name, cpus)
            except FileNotFoundError:
                continue
            except OSError as error:
                failed[name] = str(error.strerror)
        return failed


def _originals(now: Mapping[str, CpuSet], records: Mapping[str, Steered]) -> dict[str, CpuSet]:
    """A value that is not ours is another program's latest wish. A new interrupt starts with our default."""
    found = ((name, cpus, records.get(name) or records.get(DEFAULT)) for name, cpus in now.items())
    return {name: record.original if record and cpus in record.ours else cpus for name, cpus, record in found}


def _goal(machine: NodeCpus, original: CpuSet, quiet: CpuSet, exclusive: CpuSet) -> CpuSet:
    """What it had, less the quiet CPUs. With none left it goes to CPUs that nobody owns, in its cell if it can."""
    if not original & quiet:
        return original
    others = machine.cpus & ~quiet
    shared = others & ~exclusive & ~machine.isolated
    cells = union(cpus for cpus in machine.cell_cpus.values() if cpus & original)
    return original & ~quiet if original & others else shared & cells or shared or others or original


def _describe(failed: Mapping[str, str], quiet: CpuSet) -> str:
    if not failed:
        return ""
    numbers = shown(format_list(mask_of(int(name) for name in failed if name != DEFAULT)) or DEFAULT, 100)
    if not quiet:
        return f"cannot give interrupts {numbers} their CPUs back: {min(failed.values())}"
    return (
        f"interrupts {numbers} may still fire on CPUs {format_list(quiet)}, since the kernel does not let them move "
        f"({min(failed.values())}); for a disk's queues, boot the node with isolcpus=managed_irq"
    )
