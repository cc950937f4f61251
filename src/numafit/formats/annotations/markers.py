"""What a snapshot writes down for the planner, because the live scheduler knows it by other means."""

from numafit.formats.parsing.schema import Document, Metadata, convert, text_of

AGENT_DOWN = "numafit.io/agent-down"  # on a NodeTopology whose agent's Lease has run out
NOTE = "snapshot.numafit.io/note"  # for people: how an object differs from the cluster's own


def is_agent_down(document: Document) -> bool:
    return text_of(convert(document["metadata"], Metadata).annotations.get(AGENT_DOWN)) == "true"
