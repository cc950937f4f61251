"""What a placed pod holds, how its node compares with the others, and whether the node has confirmed it."""

from enum import StrEnum

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain.devices import HeldDevice, held_devices
from numafit.cycle.explain.moves import as_pending
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.published import as_it_stands, published
from numafit.engine.search.filters import Filters
from numafit.engine.search.search import Choice, Search
from numafit.model.cpuset import format_list
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.refusal import Refusal
from numafit.model.topology import Topology

_ROUNDING = 1e-9


class Confirmation(StrEnum):
    PLANNED = "planned"
    CONFIRMED = "confirmed"
    AWAITED = "awaited"
    DIFFERS = "differs"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Ranking(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The pod's node against the best other one, with the pod taken out."""

    text: str
    wins: bool
    runner_up: str = ""
    plugin: str = ""  # the one that decides between the two


_NOT_OURS = Ranking("numafit did not choose its node", wins=False)


class Placed(Struct, frozen=True):
    pod: Pod
    node: str
    placement: Placement
    ranking: Ranking
    confirmation: Confirmation
    confirmation_text: str
    preempts: tuple[str, ...] = ()  # in a plan
    devices: tuple[HeldDevice, ...] = ()
    topology: Topology | None = None  # None without a report
    volumes: dict[str, str] = {}  # by claim


def explain_placed(cluster: Cluster, pod: Pod) -> Placed:
    entry = cluster.ledger.node_of[pod.uid]
    with cluster.ledger.overlay():
        cluster.ledger.remove(pod.uid)
        ranking = _ranking(cluster, as_pending(pod), entry) if placed_by_numafit(pod) else _NOT_OURS
    holding = holding_with_claims(cluster.ledger, entry, pod.uid)
    return Placed(
        pod,
        entry.name,
        holding,
        ranking,
        *_confirmation(entry, pod),
        devices=held_devices(cluster.ledger, entry, holding, pod.name),
        topology=entry.report.topology if entry.report else None,
        volumes=cluster.ledger.constraints.picks.mounted_by(pod),
    )


def placed_by_numafit(pod: Pod) -> bool:
    return not pod.node or bool(pod.unreadable) or (pod.placement is not None and not pod.placement.foreign)


def holding_of(entry: NodeInfo, uid: str) -> Placement:
    """What the pod holds now, as it may be shown."""
    placed = entry.pods.get(uid)
    holding = entry.holdings.get(uid) or (placed.placement if placed else None)
    return published(entry, holding and as_it_stands(entry, holding))


def holding_with_claims(ledger: Ledger, entry: NodeInfo, uid: str) -> Placement:
    holding, placed = holding_of(entry, uid), entry.pods.get(uid)
    if not (placed and entry.node and (claims := ledger.devices.claims_of(placed.pod))):
        return holding
    devices = ledger.devices.devices_of(entry)
    cells = {devices.cell_of(each.id) for claim in claims for each in claim.allocation.devices}
    known = tuple(sorted({*holding.cells, *(cell for cell in cells if cell is not None)}))
    return structs.replace(holding, cells=known, claims=claims)


def _ranking(cluster: Cluster, pod: Pod, entry: NodeInfo) -> Ranking:
    if entry.node is None:
        return Ranking("its Node no longer exists", wins=False)
    search, column = Search(Filters(cluster.ledger, cluster.config, pod)), entry.column
    own = search.fit(column, search.cell_order(column))
    if isinstance(own, Refusal):
        return Ranking(f"{entry.name} would refuse it: {own}", wins=False)
    search.filters.feasible[column] = False  # `cell_order` has fixed the scores that depend on the other candidates
    if (rival := search.best()) is None:
        return Ranking("no other node can take it", wins=True)
    mine = Choice(entry, own)
    wins = search.rank(column, own) < search.rank(rival.entry.column, rival.fit)
    plugin, why = _decider(search, *((mine, rival) if wins else (rival, mine)))
    verdict = f"{entry.name} beats {rival.entry.name}" if wins else f"{rival.entry.name} would beat {entry.name}"
    return Ranking(f"{verdict}: {why}", wins, rival.entry.name, plugin)


def _decider(search: Search, winner: Choice, loser: Choice) -> tuple[str, str]:
    if winner.fit.remote != loser.fit.remote:
        return "", f"on {loser.entry.name} its memory would be remote"
    better, worse = (search.site_of(choice.entry.column, choice.fit) for choice in (winner, loser))
    for what, cost in search.own_levels.items():
        if cost(better)[0] < cost(worse)[0]:
            return "", f"it has {what} there"
    for level in search.config.levels:
        costs = {name: (plugin.cost(better), plugin.cost(worse)) for name, plugin in level.plugins.items()}
        leads = {name: float(b[0] - a[0]) for name, (a, b) in costs.items() if a is not None and b is not None}
        if sum(leads.values()) > _ROUNDING:
            name = max(leads, key=leads.__getitem__)
            return name, f"the {name} plugin decides, by {leads[name]:.3g} points"
    return "", "they score the same, and the first name wins"


def _confirmation(entry: NodeInfo, pod: Pod) -> tuple[Confirmation, str]:
    report = entry.report
    if not pod.node:
        return Confirmation.PLANNED, "not yet: this is a plan"
    if report is None or not (report.agent or pod.uid in entry.confirmed):
        return Confirmation.UNKNOWN, f"unknown: no numafit agent reports from {entry.name}"
    stale = ", but its agent has stopped reporting" if entry.agent_down else ""
    for conflict in report.conflicts:
        if conflict.uid == pod.uid:
            return Confirmation.REFUSED, f"no, the agent refuses the placement: {conflict.message}"
    reported = next((each for each in report.pods if each.uid == pod.uid), None)
    if reported is None:
        return (
            Confirmation.AWAITED,
            f"not yet: the report of {entry.name} does not list the pod{stale.replace('but', 'and')}",
        )
    if pod.unmet_message:
        return Confirmation.DIFFERS, f"no: {pod.unmet_message}"
    if pod.placement and report.agent and reported.revision < pod.placement.revision:
        return (
            Confirmation.AWAITED,
            f"not yet: the agent has yet to apply its changed placement{stale.replace('but', 'and')}",
        )
    real = {container.name: container.cpus for container in reported.containers}
    placement = pod.placement
    if placement and placement.alternatives:  # the ledger holds the one that the report shows
        placement = entry.holdings.get(pod.uid, placement).ways[0]
    for planned in placement.containers if placement and report.agent else ():
        if not (planned.init or planned.follows_pool) and (cpus := real.get(planned.name, 0)) != planned.cpus:
            has, wanted = (format_list(each) or "the shared pool" for each in (cpus, planned.cpus))
            return Confirmation.DIFFERS, f"no: {entry.name} reports {has} for {planned.name}, not {wanted}{stale}"
    return Confirmation.CONFIRMED, f"yes: {entry.name} reports that the pod runs so{stale}"
