"""What is written down for the planner, because a live cluster knows it by other means."""

from numafit.formats.parsing.schema import Document, Metadata, convert, text_of

AGENT_DOWN = "numafit.io/agent-down"  # on a NodeTopology whose agent's Lease has run out
NOTE = "snapshot.numafit.io/note"  # for people: how an object differs from the cluster's own
NOT_CREATED = "plan.numafit.io/not-created"  # on a pod that a plan makes, though a cluster would not: the cause
NOT_COUNTED = "plan.numafit.io/not-counted"  # on a pod that a plan makes, and that may really ask for more: a warning


def is_agent_down(document: Document) -> bool:
    return text_of(convert(document["metadata"], Metadata).annotations.get(AGENT_DOWN)) == "true"
