import pytest

from numafit.model.batch import PodGroup
from numafit.model.pod import Phase, Pod
from numafit.model.request import Qos, Request
from numafit.scheduler.phases import coscheduling_status, volcano_status

PAIR = PodGroup("default", "g", min_member=2)


def member(phase=Phase.PENDING, **fields):
    return Pod(uid="", namespace="default", name="", request=Request((), Qos.BEST_EFFORT, ()), phase=phase, **fields)


NEW, STUCK, PLACED = member(), member(waiting_message="no room"), member(node="m")
RUNNING, SUCCEEDED, FAILED = (member(phase, node="m") for phase in (Phase.RUNNING, Phase.SUCCEEDED, Phase.FAILED))

VOLCANO = {
    "no pods yet": ([], "Pending", True, "Inqueue", None),
    "its queue is closed": ([], "Pending", False, "Pending", None),
    "its queue closed too late": ([NEW], "Inqueue", False, "Inqueue", None),
    "too few pods": ([STUCK], "Inqueue", True, "Inqueue", "NotEnoughTasks"),
    "no room": ([STUCK, STUCK], "Inqueue", True, "Inqueue", "NotEnoughResources"),
    "half bound": ([PLACED, NEW], "Inqueue", True, "Inqueue", None),
    "bound": ([PLACED, PLACED, STUCK], "Inqueue", True, "Running", "Ready"),
    "running and cut short": ([RUNNING, STUCK], "Running", True, "Unknown", "NotEnoughResources"),
    "ended": ([SUCCEEDED, FAILED], "Running", True, "Completed", "Ready"),
    "ended and cleaned up": ([], "Completed", True, "Completed", None),
}


@pytest.mark.parametrize(("pods", "before", "admissible", "phase", "reason"), VOLCANO.values(), ids=list(VOLCANO))
def test_volcano_phase(pods, before, admissible, phase, reason):
    status = volcano_status(PAIR, pods, {"phase": before}, admissible, "now")
    assert (status["phase"], status.get("conditions", [{}])[0].get("reason")) == (phase, reason)
    assert volcano_status(PAIR, pods, status, admissible, "later") == status


def test_a_missing_task_is_named_as_the_cause():
    group = PodGroup("default", "g", min_member=2, min_task_member=(("ps", 1), ("worker", 1)))
    workers = [member(task="worker", waiting_message="no ps")] * 2
    assert volcano_status(group, workers, {}, True, "now")["conditions"][0]["reason"] == "NotEnoughPodsOfTask"


COSCHEDULING = {
    "too few pods": ([NEW], "", "Pending"),
    "not started": ([PLACED, RUNNING], "Pending", "Scheduling"),
    "started": ([RUNNING, SUCCEEDED], "Scheduling", "Running"),
    "one failed": ([RUNNING, FAILED], "Running", "Failed"),
    "done": ([SUCCEEDED, SUCCEEDED], "Running", "Finished"),
    "done and cleaned up": ([SUCCEEDED], "Finished", None),
}


@pytest.mark.parametrize(("pods", "before", "phase"), COSCHEDULING.values(), ids=list(COSCHEDULING))
def test_coscheduling_phase(pods, before, phase):
    assert coscheduling_status(PAIR, pods, {"phase": before}).get("phase") == phase
