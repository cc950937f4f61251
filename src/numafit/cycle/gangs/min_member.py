"""What a gang still lacks to start."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from numafit.model.batch import PodGroup
from numafit.model.network import SubGroup
from numafit.model.pod import GangRole, Pod

PlaceOne: TypeAlias = Callable[[Pod], object]
PlaceSome: TypeAlias = Callable[[Sequence[Pod], int], Sequence[Pod]]
"""Places so many pods of one subgroup and returns them, or places none."""


def _the_first(pods: Sequence[Pod], count: int) -> Sequence[Pod]:
    return pods[:count]


class MinMember:
    def __init__(self, group: PodGroup, roles: Counter[GangRole]) -> None:
        """`roles` counts the members that it has."""
        tasks, self._subgroups = Counter[str](), Counter[SubGroup]()
        for (task, subgroup), count in roles.items():
            tasks[task] += count
            self._subgroups[subgroup] += count
        by_task = Counter(dict(group.min_task_member))
        self.started, self.missing = bool(tasks), group.min_member - tasks.total()
        # As in Volcano, the tasks' minimums hold only if the group's own covers them all.
        self.missing_by_task = by_task - tasks if by_task.total() <= group.min_member else Counter()
        self._sizes = {policy.name: policy.size for policy in group.subgroups}
        whole = Counter(each[0] for each, count in self._subgroups.items() if each and count >= self._size(each))
        self.missing_subgroups = Counter({policy.name: policy.min_count for policy in group.subgroups}) - whole
        self.met = self.missing <= 0 and not self.missing_by_task and not self.missing_subgroups

    @property
    def needed(self) -> int:
        """No fewer pods than this can complete it."""
        begun = sum(count for each, count in self._subgroups.items() if each and count < self._size(each))
        in_subgroups = sum(self._sizes[name] * count for name, count in self.missing_subgroups.items()) - begun
        return max(self.missing, self.missing_by_task.total(), in_subgroups)

    def gather(
        self, members: Sequence[Pod], place: PlaceOne = bool, place_some: PlaceSome = _the_first
    ) -> list[Pod] | None:
        """Place members in order until there are just enough, those of short tasks first. None if there are not."""
        if self._sizes:
            return self._gather_subgroups(members, place, place_some)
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

    def _gather_subgroups(self, members: Sequence[Pod], place: PlaceOne, place_some: PlaceSome) -> list[Pod] | None:
        """A subgroup starts whole, the largest first. Those that the gang must have come before all others."""
        units: dict[SubGroup | str, list[Pod]] = {}
        for pod in members:
            units.setdefault(pod.subgroup or pod.uid, []).append(pod)
        have, by_task, by_policy = self._subgroups.copy(), self.missing_by_task.copy(), self.missing_subgroups.copy()
        placed, left = list[Pod](), len(members)

        def lacks(pod: Pod) -> int:
            return self._size(pod.subgroup) - have[pod.subgroup] if pod.subgroup else 0

        wishes: tuple[Callable[[list[Pod]], object], ...] = (
            lambda pods: lacks(pods[0]) > 0 and by_policy[pods[0].subgroup[0]] > 0,
            lambda pods: any(by_task[pod.task] > 0 for pod in pods),
            lambda _: len(placed) < self.missing,
        )
        for wanted, short in zip(wishes, (by_policy, by_task, Counter[str]()), strict=True):
            for pods in sorted(filter(None, units.values()), key=lambda pods: -lacks(pods[0])):
                while pods and wanted(pods) and left >= self.missing:
                    first, count = pods[0], lacks(pods[0])
                    if first.subgroup:
                        some = place_some(pods, max(1, count)) if len(pods) >= count else ()
                    else:
                        some = [first] if place(first) else []
                    if count > 0 and some:
                        by_policy[first.subgroup[0]] -= 1
                    have[first.subgroup] += len(some)
                    by_task.subtract(pod.task for pod in some)
                    placed += some
                    left -= 0 if some else len(pods)
                    done = {pod.uid for pod in some or pods}
                    pods[:] = [pod for pod in pods if pod.uid not in done]
            if +short:
                return None
        return placed if len(placed) >= self.missing else None

    def _size(self, subgroup: SubGroup) -> int:
        return self._sizes.get(subgroup[0], 1)


class JointMinimum(MinMember):
    """Of several gangs that start together, by their keys."""

    def __init__(self, parts: Mapping[str, MinMember]) -> None:
        super().__init__(PodGroup("", "", min_member=sum(part.needed for part in parts.values())), Counter())
        self._parts = parts

    def gather(
        self, members: Sequence[Pod], place: PlaceOne = bool, place_some: PlaceSome = _the_first
    ) -> list[Pod] | None:
        by_group: dict[str, list[Pod]] = {}
        for pod in members:
            by_group.setdefault(pod.group_key, []).append(pod)
        placed = []
        for key in dict.fromkeys((*by_group, *self._parts)):
            if (some := self._parts[key].gather(by_group.get(key, ()), place, place_some)) is None:
                return None
            placed += some
        return placed
