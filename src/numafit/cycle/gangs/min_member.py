"""What a gang still lacks to start."""

from collections import Counter
from collections.abc import Callable, Sequence

from numafit.model.batch import PodGroup
from numafit.model.pod import Pod


class MinMember:
    def __init__(self, group: PodGroup, tasks: Counter[str]) -> None:
        """`tasks` counts the members that it has."""
        by_task = Counter(dict(group.min_task_member))
        self.started, self.missing = bool(tasks), group.min_member - tasks.total()
        # As in Volcano, the tasks' minimums hold only if the group's own covers them all.
        self.missing_by_task = by_task - tasks if by_task.total() <= group.min_member else Counter()
        self.met = self.missing <= 0 and not self.missing_by_task

    def gather(self, members: Sequence[Pod], place: Callable[[Pod], object] = bool) -> list[Pod] | None:
        """Place members in order until there are just enough, those of short tasks first. None if there are not."""
        by_task, placed, others = dict(self.missing_by_task), [], []
        for pod in members:
            if not by_task.get(pod.task):
                others.append(pod)
            elif place(pod):
                placed.append(pod)
                by_task[pod.task] -= 1
        if any(by_task.values()):
            return None
        for index, pod in enumerate(others):
            if not 0 < self.missing - len(placed) <= len(others) - index:
                break
            if place(pod):
                placed.append(pod)
        return placed if len(placed) >= self.missing else None
