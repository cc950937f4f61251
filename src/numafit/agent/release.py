"""Undoing every pin: across a cluster through its agents, or on one node whose agent may be gone."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from numafit.agent.markers import NODE_ANNOTATION, RELEASED, RELEASED_LOCALLY, RELEASING
from numafit.kube.client import ApiError, Client, Object, timestamp
from numafit.kube.resources import NODE_TOPOLOGIES, NODES, PODS, VOLCANO_JOBS, Resource
from numafit.model.errors import InputError, shown

_REQUIRED_PLUGINS = "required-plugins.noderesource.dev"
_NO_AGENT = "no agent reports on it; if it had one, run `numafit release --local` there"
_POLL_SECONDS = 1.0
_AT_ONCE = 16
_CONTROLLERS = (
    *(
        Resource("apps/v1", kind, f"{kind.lower()}s")
        for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
    ),
    *(Resource("batch/v1", kind, f"{kind.lower()}s") for kind in ("CronJob", "Job")),
    Resource("v1", "ReplicationController", "replicationcontrollers"),
    VOLCANO_JOBS,
)


class Released(Struct):
    done: list[str] = []
    waiting: dict[str, str] = {}  # why, by node
    workloads: list[str] = []


async def release_nodes(client: Client, names: Sequence[str], resume: bool, patience: float) -> Released:
    """Mark the named nodes, or all that have an agent, and wait for the agents to say that they are done."""
    marked = {
        node["metadata"]["name"]: NODE_ANNOTATION in (node["metadata"].get("annotations") or {})
        for node in await client.list(NODES)
    }
    for name in names:
        if name not in marked:
            raise InputError(f"there is no node {shown(name)}; see `kubectl get nodes`")
    answers = await _answers(client)
    targets = sorted(set(names) or {name for name in marked if name in answers or marked[name]})
    limit = asyncio.Semaphore(_AT_ONCE)

    async def mark(name: str) -> None:
        async with limit:
            change = {NODE_ANNOTATION: None if resume else timestamp()}
            await client.patch(NODES.path(name), {"metadata": {"annotations": change}})

    await asyncio.gather(*(mark(name) for name in targets if marked[name] == resume))
    deadline = time.monotonic() + patience
    while True:
        waiting = {name: why for name in targets if name in answers and (why := _pending(answers[name], resume))}
        if not waiting or time.monotonic() >= deadline:
            waiting |= {name: _NO_AGENT for name in names if name not in answers and not resume}
            return Released([name for name in targets if name not in waiting], waiting)
        await asyncio.sleep(_POLL_SECONDS)
        answers = await _answers(client)


async def list_workloads(client: Client, schedulers: Collection[str]) -> list[str]:
    """What would stay Pending, or could not restart a container, once numafit is gone."""
    found = []
    for resource in (*_CONTROLLERS, PODS):
        for item in await _optional(client, resource):
            meta = item["metadata"]
            name = f"{resource.kind} {meta['namespace']}/{meta['name']}"
            if item.get("status", {}).get("phase") in ("Succeeded", "Failed"):
                continue
            if not _has_listed_owner(meta) and (used := _schedulers(item.get("spec")) & set(schedulers)):
                found.append(f"{name} has schedulerName {min(used)}")
            if resource is PODS and "numafit" in (meta.get("annotations") or {}).get(_REQUIRED_PLUGINS, ""):
                found.append(f"{name} requires the NRI plugin numafit; recreate it before the agent is removed")
    return found


async def _answers(client: Client) -> dict[str, str]:
    """Why each agent has halted, by node."""
    return {
        report["metadata"]["name"]: agent.get("halted", "")
        for report in await _optional(client, NODE_TOPOLOGIES)
        if (agent := report.get("status", {}).get("agent")) is not None
    }


def _pending(halted: str, resume: bool) -> str:
    if halted.startswith(RELEASING) or (resume and halted == RELEASED_LOCALLY):
        return halted
    if (halted in (RELEASED, RELEASED_LOCALLY)) != resume:
        return ""
    return "its agent has not answered; check the agent" + (
        "" if resume else ", or run `numafit release --local` there"
    )


async def _optional(client: Client, resource: Resource) -> list[Object]:
    try:
        return await client.list(resource)
    except ApiError as error:
        if error.status != 404:
            raise
        return []


def _has_listed_owner(meta: Object) -> bool:
    kinds = {(resource.api_version, resource.kind) for resource in _CONTROLLERS}
    return any((owner["apiVersion"], owner["kind"]) in kinds for owner in meta.get("ownerReferences") or ())


def _schedulers(value: Any) -> set[str]:
    """Every schedulerName in a spec, at whatever depth its kind keeps its pod template."""
    if isinstance(value, list):
        return set().union(*map(_schedulers, value))
    if not isinstance(value, dict):
        return set()
    named = value.get("schedulerName")
    return _schedulers(list(value.values())) | ({named} if isinstance(named, str) else set())
