"""A rolling update, step by step as its controller takes them. A pod that has a node counts as available."""

from collections import Counter, deque
from collections.abc import Iterable

from msgspec import Struct

from numafit.formats.workloads.strategy import RECREATE, Identity, UpdateStrategy
from numafit.model.outcomes import Rollout, RolloutState
from numafit.model.pod import Pod
from numafit.planner.controllers.matching import Replica
from numafit.planner.run import PlanRun


class Update(Struct, frozen=True):
    """A workload whose running pods are not what its manifest asks for."""

    namespace: str
    workload: str
    strategy: UpdateStrategy
    replicas: list[Replica]  # those that it keeps as they are, below a partition, are left out
    count: int
    changes: tuple[str, ...]
    kept: dict[str, Pod]  # by the UID of an old pod that stays, what would replace it if it were deleted
    kept_replicas: int


class Rolling:
    def __init__(self, update: Update, run: PlanRun) -> None:
        self._update, self._run, self._strategy = update, run, update.strategy
        self._surge, self._unavailable = update.strategy.limits(update.count)
        replicas = update.replicas[::-1] if update.strategy.identity is Identity.ORDINAL else update.replicas
        exists = run.cluster.pods
        self._old = deque(each for each in replicas if each.old)
        self._unmade = deque(each for each in replicas if each.new and each.new[0].uid not in exists)
        self._starting = [each for each in replicas if each.current or (each.new and each.new[0].uid in exists)]
        self._ready: list[Replica] = []
        self._sort_below = len(self._old) + 1
        # In place, each new replica waits for its own predecessor's turn.
        self._in_place = update.strategy.identity is Identity.NODE or not (self._surge or self._is_pool)
        if self._in_place:
            self._unmade.clear()
            self._old = deque(sorted(self._old, key=lambda each: self._runs(each.old)))
        if update.strategy.renews:
            run.renew(update.kept)

    @property
    def _is_pool(self) -> bool:
        return self._strategy.identity is Identity.NONE

    def step(self) -> bool:
        """Says whether it has made or ended a pod."""
        started = [each for each in self._starting if self._runs((*each.new, *each.current))]
        self._ready += started
        self._starting = [each for each in self._starting if not self._runs((*each.new, *each.current))]
        if self._strategy.name == RECREATE:
            return self._end(len(self._old)) or self._make(len(self._unmade))
        if not self._in_place:
            alive = len(self._old) + len(self._ready) + self._update.kept_replicas
            room = self._update.count + self._surge - alive - len(self._starting)
            return self._make(room) or self._end(alive - (self._update.count - self._unavailable))
        return self._surge_in_place(started) if self._surge else self._replace_in_place()

    def outcome(self) -> Rollout:
        update, run = self._update, self._run
        made = [*self._ready, *self._starting]
        waiting = [pod for each in made for pod in (*each.new, *each.current) if not run.node(pod)]
        updated = sum(self._runs((*each.new, *each.current)) for each in made)
        surged = sum(self._runs(each.old) for each in self._starting if each.old and self._in_place)
        old = len(self._old) + surged + update.kept_replicas
        progress = f"{updated} of {update.count} replicas updated"
        if update.strategy.held and update.kept_replicas:
            state, message = RolloutState.HELD, f"No pod is replaced: {update.strategy.held}."
        elif waiting := waiting or [pod for each in self._old for pod in each.old if not run.node(pod)]:
            state, message = RolloutState.STICKS, f"It sticks with {progress}: {waiting[0].name} waits"
            message += f", and {self._limit} lets no more of the {old} old ones end." if self._old else "."
        elif self._old or self._unmade:
            state, message = RolloutState.STICKS, f"It sticks with {progress}: {self._limit} lets no old one end."
        else:
            state, message = RolloutState.FINISHES, f"It finishes with {progress}"
            message += f"; its partition keeps the other {old}." if old else "."
        finishes, name = state is RolloutState.FINISHES, update.strategy.name
        return Rollout(
            update.namespace,
            update.workload,
            name,
            state,
            finishes,
            update.count,
            updated,
            old,
            update.changes,
            message,
        )

    @property
    def _limit(self) -> str:
        surges = self._in_place and self._surge
        return f"a maxSurge of {self._surge}" if surges else f"a maxUnavailable of {self._unavailable}"

    def _replace_in_place(self) -> bool:
        """Old replicas that do not run come first, and cost nothing."""
        run, before = self._run, len(self._old)
        blocked = self._strategy.in_order and bool(self._starting)
        while self._old:
            runs = self._runs(self._old[0].old)
            if (runs and (blocked or len(self._starting) >= self._unavailable)) or self._waits_in_order(self._old[0]):
                break
            replica = self._old.popleft()
            origins = {pod.name: run.node(pod) for pod in replica.old}
            for pod in replica.old:
                run.end(pod)
            for pod in replica.new:
                run.create(pod, origins.get(pod.name) or next(iter(origins.values())))
            self._starting.append(replica)
        return len(self._old) < before

    def _waits_in_order(self, replica: Replica) -> bool:
        """Such a StatefulSet does not even replace a pod that is itself pending."""
        return self._strategy.in_order and any(pod.created and not self._run.node(pod) for pod in replica.old)

    def _surge_in_place(self, started: list[Replica]) -> bool:
        ended = [pod for each in started for pod in each.old]
        for pod in ended:
            self._run.end(pod)
        before = len(self._old)
        while self._old and sum(bool(each.old) for each in self._starting) < self._surge:
            self._starting.append(replica := self._old.popleft())
            if not self._runs(replica.old):
                self._run.end(replica.old[0])
            self._run.create(replica.new[0], self._run.node(replica.old[0]))
        return bool(ended) or len(self._old) < before

    def _make(self, most: int) -> bool:
        for _ in range(made := min(most, len(self._unmade))):
            self._starting.append(replica := self._unmade.popleft())
            for pod in replica.new:
                self._run.create(pod)
        return made > 0

    def _end(self, most: int) -> bool:
        if most > 0 and self._is_pool and len(self._old) < self._sort_below:
            self._sort_old()
        for _ in range(ended := min(most, len(self._old))):
            for pod in self._old.popleft().old:
                self._run.end(pod)
        return ended > 0

    def _sort_old(self) -> None:
        pods = (pod for each in (*self._old, *self._ready) for pod in (*each.old, *each.new, *each.current))
        crowding = Counter(map(self._run.node, pods))
        self._old = deque(
            sorted(self._old, key=lambda each: first_to_go(each.old[0], self._run.node(each.old[0]), crowding))
        )
        self._sort_below = len(self._old) - len(self._old) // 50  # for a large set, not at every step

    def _runs(self, pods: Iterable[Pod]) -> bool:
        return all(map(self._run.node, pods))


def first_to_go(pod: Pod, node: str, crowding: Counter[str]) -> tuple[object, ...]:
    """A ReplicaSet ends first the pods without a node, then those on the nodes that have most of them."""
    return bool(node), pod.admitted, -crowding[node], pod.uid
