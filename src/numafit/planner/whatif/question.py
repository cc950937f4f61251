"""The nodes that a what-if names."""

from collections.abc import Iterable

from numafit.cycle.explain.pods import closest
from numafit.engine.nodes.ledger import Ledger
from numafit.formats.core.selectors import parse_selector
from numafit.formats.parsing.schema import at
from numafit.model.errors import InputError, shown


def chosen_nodes(ledger: Ledger, flag: str, texts: Iterable[str]) -> list[str]:
    """A node's name goes before a label of that key."""
    nodes, found = {name: entry.node for name, entry in ledger.entries.items() if entry.node}, set()
    for text in texts:
        if not text.strip():
            raise InputError(f"{flag} is empty; give a node's name or a label selector")
        if (name := text.removeprefix("node/")) in nodes:
            found.add(name)
            continue
        selector = at(flag, parse_selector, text)
        if not (matching := [name for name, node in nodes.items() if selector.matches(node.labels)]):
            raise InputError(f"{flag}: no node has the name or the labels {shown(text)}; {_remedy(text, nodes)}")
        found.update(matching)
    return sorted(found)


def one_node(ledger: Ledger, flag: str, text: str) -> str:
    nodes = [name for name, entry in ledger.entries.items() if entry.node]
    if (name := text.removeprefix("node/")) not in nodes:
        raise InputError(f"{flag}: the files have no node {shown(text)}; {_remedy(text, nodes)}")
    return name


def _remedy(text: str, nodes: Iterable[str]) -> str:
    close = closest(text, nodes)
    return f"did you mean {' or '.join(close)}?" if close else "`numafit nodes` with the same files lists them"
