"""Gathers the evidence from a live cluster. It lists, and asks the agents to measure."""

import asyncio
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import structs

from numafit.admin.audit.evidence import AuditEvidence
from numafit.admin.audit.rejections import REJECTION_REASONS, distinct, rejection_in
from numafit.admin.live import LiveCluster, open_cluster
from numafit.engine.plugins.config import Config
from numafit.formats.measurement import AUDIT_PORT, AUDIT_ROUTE, MeasuredNode, NodeMeasurement, read_measurement
from numafit.kube.client import ApiError, Client, Object
from numafit.kube.leases import AGENT_SELECTOR
from numafit.kube.portforward import get_from_pod
from numafit.kube.resources import LEASES, PODS, Resource
from numafit.model.errors import InputError

_EVENTS = Resource("v1", "Event", "events")
_AGENTS = {
    "labelSelector": "app.kubernetes.io/name=numafit,app.kubernetes.io/component=agent",
    "fieldSelector": "status.phase=Running",
}
_USUAL_NAMESPACE = "numafit-system"
_AT_ONCE = 200
_PATIENCE = 60  # seconds beside the window


async def gather(kubeconfig: Path | None, context: str | None, config: Config, seconds: int) -> AuditEvidence:
    """With 0 `seconds` nothing is measured."""
    async with open_cluster(kubeconfig, context) as live:
        documents = [document for document, _ in live.objects()]
        for reason in REJECTION_REASONS:
            documents += await live.ask(_EVENTS, {"fieldSelector": f"reason={reason}"}) or ()
        agents = await _agents(live)
        answers = await _measure(live.client, agents, seconds)
    cluster = live.cluster(config)
    for entry in cluster.ledger.arrays.entries:
        if entry.report and entry.report.agent and entry.name not in answers:
            answers[entry.name] = "their agent is not a running pod of the chart"
    return AuditEvidence(
        cluster,
        distinct(filter(None, map(rejection_in, documents))),
        {node: each for node, each in answers.items() if isinstance(each, NodeMeasurement)},
        {node: each for node, each in answers.items() if isinstance(each, str)},
        tuple(live.warnings),
    )


async def _agents(live: LiveCluster) -> dict[str, Object]:
    """By node. Anyone can label a pod as an agent, so only those count that are where the agents' Leases are."""
    leases = await live.ask(LEASES, {"labelSelector": AGENT_SELECTOR})
    namespaces = {_USUAL_NAMESPACE} if leases is None else {each["metadata"]["namespace"] for each in leases}
    pods = await live.ask(PODS, _AGENTS) or ()
    return {pod["spec"]["nodeName"]: pod for pod in pods if pod["metadata"]["namespace"] in namespaces}


async def _measure(client: Client, agents: dict[str, Object], seconds: int) -> dict[str, NodeMeasurement | str]:
    """By node, or why there is none."""
    answers: dict[str, NodeMeasurement | str] = {}
    refusal = "" if seconds else "--window is 0"

    async def work(queue: Iterator[tuple[str, Object]]) -> None:
        nonlocal refusal
        for node, pod in queue:
            try:
                answers[node] = refusal or await _ask(client, node, pod, seconds)
            except ApiError as error:
                if error.status == 403:
                    namespace = pod["metadata"]["namespace"]
                    refusal = f"you need the Role numafit-audit in {namespace}, which has pods/portforward"
                answers[node] = refusal or f"their agent gave no measurement ({error})"

    queue = iter(agents.items())
    await asyncio.gather(*(work(queue) for _ in range(min(_AT_ONCE, len(agents)))))
    return answers


async def _ask(client: Client, node: str, pod: Object, seconds: int) -> NodeMeasurement | str:
    if not (port := _port(pod)):
        return "their agent runs with --audit-port=0"
    meta, target = pod["metadata"], f"{AUDIT_ROUTE}?seconds={seconds}"
    body = await get_from_pod(client, meta["namespace"], meta["name"], port, target, seconds + _PATIENCE)
    try:
        measurement = read_measurement(msgspec.json.decode(body, type=dict))
    except (msgspec.DecodeError, InputError) as error:
        return f"their agent's measurement cannot be read ({error})"
    return structs.replace(measurement, metadata=MeasuredNode(node))  # an agent speaks only for its own node


def _port(pod: Object) -> int:
    words = [word for each in pod["spec"]["containers"][0].get("args", ()) for word in each.split("=", 1)]
    given = [value for flag, value in pairwise(words) if flag == "--audit-port" and value.isdecimal()]
    return int(given[-1]) if given else AUDIT_PORT
