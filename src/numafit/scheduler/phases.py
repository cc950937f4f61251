"""The status that each kind of PodGroup should have, given its pods."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from numafit.model.batch import PodGroup
from numafit.model.pod import Phase, Pod

Status = dict[str, Any]


def volcano_status(group: PodGroup, pods: Collection[Pod], current: Status, admissible: bool, now: str) -> Status:
    """Volcano's job controller creates no pod until the phase leaves Pending. `admissible` is the Queue's consent."""
    placed = [pod for pod in pods if pod.node or pod.ended]
    waiting = [pod for pod in pods if not (pod.node or pod.ended or pod.terminating)]
    whole = len(placed) >= max(1, group.min_member)
    stuck = "" if whole else next((pod.waiting_message for pod in waiting if pod.waiting_message), "")
    if whole:
        phase = "Completed" if not waiting and all(pod.ended for pod in placed) else "Running"
    elif stuck and any(pod.phase is Phase.RUNNING for pod in placed):
        phase = "Unknown"
    elif current.get("phase") == "Completed" and not waiting:
        phase = "Completed"  # its pods are being cleaned up
    else:
        phase = "Inqueue" if admissible or placed or current.get("phase") == "Inqueue" else "Pending"
    status = {"phase": phase, **_counts(pods)}
    if whole:
        status["conditions"] = _conditions(current, "Scheduled", "Ready", "", now)
    elif stuck:
        status["conditions"] = _conditions(current, "Unschedulable", _shortfall(group, pods), stuck, now)
    return status


def coscheduling_status(group: PodGroup, pods: Collection[Pod], current: Status) -> Status:
    if current.get("phase") in ("Finished", "Failed"):
        return {}
    counts = _counts(pods)
    started = counts["running"] + counts["succeeded"]
    if len(pods) < group.min_member:
        phase = "Pending"
    elif counts["succeeded"] >= max(1, group.min_member):
        phase = "Finished"
    elif counts["failed"] and started + counts["failed"] >= group.min_member:
        phase = "Failed"
    else:
        phase = "Running" if started >= max(1, group.min_member) else "Scheduling"
    return {"phase": phase, **counts}


def _counts(pods: Collection[Pod]) -> dict[str, int]:
    phases = Counter(pod.phase for pod in pods)
    return {phase.lower(): phases[phase] for phase in (Phase.RUNNING, Phase.SUCCEEDED, Phase.FAILED)}


def _shortfall(group: PodGroup, pods: Collection[Pod]) -> str:
    if len(pods) < group.min_member:
        return "NotEnoughTasks"
    by_task = Counter(pod.task for pod in pods)
    binding = group.min_member >= sum(count for _, count in group.min_task_member)
    if binding and any(by_task[task] < count for task, count in group.min_task_member):
        return "NotEnoughPodsOfTask"
    return "NotEnoughResources"


def _conditions(current: Status, type_: str, reason: str, message: str, now: str) -> list[Status]:
    """The two conditions exclude each other. One that is unchanged keeps its time."""
    existing = current.get("conditions") or []
    wanted = {"type": type_, "status": "True", "reason": reason} | ({"message": message} if message else {})
    same = next((condition for condition in existing if wanted.items() <= condition.items()), None)
    others = [condition for condition in existing if condition.get("type") not in ("Scheduled", "Unschedulable")]
    return [*others, same or wanted | {"lastTransitionTime": now}]
