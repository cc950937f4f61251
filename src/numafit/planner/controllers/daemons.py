"""Which nodes a DaemonSet runs on."""

from msgspec import structs

from numafit.model.constraints import NodeRules, NodeTerm, Operator, Requirement
from numafit.model.node import Node
from numafit.model.pod import Pod

_FIRST = -1.0  # as a time of creation: a node's daemons are there before other pods come


def may_stay(daemon: Pod, node: Node) -> bool:
    """`daemon` is the pod of the DaemonSet's template."""
    rules = daemon.constraints.nodes
    selected = rules.selector.matches(node.labels) and daemon.node in ("", node.name)
    return selected and _has_affinity(rules, node) and _tolerates(rules, node, "NoExecute")


def belongs_on(daemon: Pod, node: Node) -> bool:
    return may_stay(daemon, node) and _tolerates(daemon.constraints.nodes, node, "NoSchedule")


def for_node(daemon: Pod, node: str, name: str) -> Pod:
    only = NodeTerm(name=(Requirement("metadata.name", Operator.IN, frozenset([node])),))
    rules = structs.replace(daemon.constraints, nodes=structs.replace(daemon.constraints.nodes, required=(only,)))
    return structs.replace(daemon, uid=f"{daemon.namespace}/{name}", name=name, constraints=rules, created=_FIRST)


def home_of(pod: Pod) -> str:
    """The node that a DaemonSet's pod runs on, or waits for."""
    terms = pod.constraints.nodes.required or ()
    return pod.node or next((name for term in terms for each in term.name for name in each.values), "")


def _has_affinity(rules: NodeRules, node: Node) -> bool:
    terms = (t.labels.matches(node.labels) and all(r.accepts(node.name) for r in t.name) for t in rules.required or ())
    return rules.required is None or any(terms)


def _tolerates(rules: NodeRules, node: Node, effect: str) -> bool:
    return all(rules.tolerates(taint) for taint in node.taints if taint.effect == effect)
