"""Names the CPU count as the cause where no number of whole cores adds up to it."""

import math

from numafit.engine.nodes.machine import Machine
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Request, Smt


def odd_count(machine: Machine, request: Request) -> Refusal | None:
    """For a pod that the machine has refused over SMT."""
    if request.alignment.smt is not Smt.FULL or machine.counts_only:
        return None
    threads = math.gcd(*map(int.bit_count, machine.topology.cores)) or 1
    count = next((each.bound_cpus for each in request.containers if each.exclusive and each.bound_cpus % threads), 0)
    fault = "odd" if threads == 2 else f"no multiple of {threads}"
    cause = f"its CPU count, {count}, is {fault}, and it asks for whole cores of {threads} threads"
    return Refusal(Reason.SMT, f"{cause}; ask for a multiple of {threads}, or drop its SMT choice") if count else None
