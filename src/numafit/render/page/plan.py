"""A plan as a page: how full the fleet is, what waits, where there is room, and what a what-if changed."""

from collections.abc import Sequence

from numafit.engine.nodes.ledger import Ledger
from numafit.model.outcomes import Changes
from numafit.model.owners import workload_of
from numafit.render.page.changes import MovedEntry, change_cards
from numafit.render.page.nodes import FleetData
from numafit.render.page.shell import page
from numafit.render.page.waiting import Explainer, waiting_data
from numafit.render.plan_text import summary


def plan_page(
    outcomes: Sequence[MovedEntry],
    ledger: Ledger,
    changes: Changes | None = None,
    explain: Explainer | None = None,
) -> str:
    fleet = FleetData(ledger, {each.pod.uid: each for each in outcomes if each.node}).to_dict()
    data = {
        "summary": summary(outcomes),
        "waiting": waiting_data(outcomes, len(fleet["nodes"]), explain),
        # Those of an earlier stage of a job, which have ended by the time that the plan is whole.
        "passed": [
            {"key": each.pod.key, "workload": workload_of(each.pod), "node": each.node}
            for each in outcomes
            if each.node and each.pod.uid not in ledger.node_of
        ],
        "changes": change_cards(changes or Changes(), outcomes),
    }
    return page("plan", data | fleet, "place", "search", "node", "room")
