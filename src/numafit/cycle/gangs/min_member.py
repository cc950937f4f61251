"""What a gang still lacks to start."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from numafit.model.batch import PodGroup
from numafit.model.pod import Pod

ALONE = PodGroup("", "")  # a pod with no group is a gang of one


class MinMember:
    def __init__(self, group: PodGroup, counted_members: Iterable[Pod] = ()) -> None:
        tasks = Counter(pod.task for pod in counted_members)
        by_task = Counter(dict(group.min_task_member))
        self.missing = group.min_member - tasks.total()
        # As in Volcano, the tasks' minimums hold only if the group's own covers them all.
        self.missing_by_task = by_task - tasks if by_task.total() <= group.min_member else Counter()

    @property
    def met(self) -> bool:
        return self.missing <= 0 and not self.missing_by_task

    def gather(self, members: Sequence[Pod], seat: Callable[[Pod], bool]) -> bool:
        """Seat members in order until there are just enough, those of short tasks first. Says whether there are."""
        missing, by_task, others = self.missing, self.missing_by_task.copy(), []
        for pod in members:
            if by_task[pod.task] <= 0:
                others.append(pod)
            elif seat(pod):
                missing, by_task[pod.task] = missing - 1, by_task[pod.task] - 1
        if +by_task:
            return False
        for index, pod in enumerate(others):
            if missing <= 0 or missing > len(others) - index:
                break
            missing -= seat(pod)
        return missing <= 0

    def first_of(self, members: Sequence[Pod]) -> list[Pod]:
        """The members that `gather` would seat if all of them fitted."""
        seated: list[Pod] = []

        def seat(pod: Pod) -> bool:
            seated.append(pod)
            return True

        self.gather(members, seat)
        return seated
