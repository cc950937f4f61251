"""What a placement says beyond its CPUs and memory: lending, borrowing, interrupts and replicas to stay away from."""

from msgspec import structs

from numafit.engine.fit.result import Fit
from numafit.engine.nodes.state import NodeState
from numafit.engine.nodes.traits import NodeTraits
from numafit.model.placement import Mode, Placement, Terms
from numafit.model.refusal import Reason, Refusal
from numafit.model.report import Feature
from numafit.model.request import Alignment, Request, Smt

BESIDE_A_REPLICA = Refusal(Reason.CELL_APART, "every cell that could hold it has a pod that it keeps apart from")
_NO_BORROWING = Refusal(
    Reason.KUBELET_CANNOT_BIND, f"the static CPU manager has no borrow binding; use a node in {Mode.PIN} mode"
)
_OLD_AGENT = Refusal(Reason.AGENT_FEATURE, "its agent cannot run borrowers; upgrade the agent and the NodeTopology CRD")
_NO_STEERING = Refusal(Reason.AGENT_FEATURE, "its agent cannot steer interrupts; set the chart's agent.steerInterrupts")


def unoffered(traits: NodeTraits, alignment: Alignment) -> Refusal | None:
    """Why this kind of node cannot keep the pod's terms."""
    if alignment.borrows and alignment.bind_explicit:
        if traits.mode is Mode.PREDICT:
            return _NO_BORROWING
        if Feature.BORROW in traits.lacks:
            return _OLD_AGENT
    return _NO_STEERING if alignment.quiet and Feature.INTERRUPTS in traits.lacks else None


def with_terms(state: NodeState, request: Request, fit: Fit) -> Fit | Refusal:
    alignment, pin = request.alignment, state.machine.mode is Mode.PIN
    if not (alignment.lends or alignment.borrows or alignment.quiet or alignment.apart):
        return fit
    if not state.cells_of(alignment.apart).isdisjoint(fit.placement.cells):
        return BESIDE_A_REPLICA
    terms = Terms(
        lends=alignment.lends and pin and alignment.smt is not Smt.ISOLATE,
        borrows=alignment.borrows and pin and Feature.BORROW not in state.lacks,
        quiet=alignment.quiet,
        apart=alignment.apart,
    )

    def marked(way: Placement) -> Placement:
        way = structs.replace(way, terms=terms, alternatives=tuple(map(marked, way.alternatives)))
        return following_pool(state, way) if terms.borrows else way

    return structs.replace(fit, placement=marked(fit.placement))


def following_pool(state: NodeState, placement: Placement) -> Placement:
    """With the CPUs of a `cell` binding or a borrower as they are now."""
    machine, borrows = state.machine, placement.terms.borrows
    cells = machine.cpus_in(machine.position[cell] for cell, _ in placement.pool_cells if cell in machine.position)
    cpus = (state.borrowable & (cells or -1) if borrows else 0) or state.pool & cells
    containers = tuple(
        structs.replace(each, cpus=cpus, follows_pool=True)
        if each.follows_pool or (borrows and not each.init)
        else each
        for each in placement.containers
    )
    return structs.replace(placement, containers=containers)
