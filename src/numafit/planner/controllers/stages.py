"""Jobs that start only when others have completed, as in a JobFlow."""

from msgspec import Struct

from numafit.model.pod import Pod
from numafit.planner.run import PlanRun


class Stage(Struct, frozen=True):
    pods: list[Pod]
    after: tuple[str, ...]


class Flow:
    """A job that others wait for is taken to complete once all its pods have a node."""

    def __init__(self, stages: dict[str, Stage], run: PlanRun) -> None:
        self._stages, self._run = stages, run
        exists = run.cluster.pods
        self._unmade = [name for name, each in stages.items() if not any(pod.uid in exists for pod in each.pods)]
        self._completed: set[str] = set()

    def step(self) -> bool:
        """Says whether it has started a job."""
        due = [name for name in self._unmade if all(map(self._can_complete, self._stages[name].after))]
        for earlier in {each for name in due for each in self._stages[name].after} - self._completed:
            self._completed.add(earlier)
            for pod in self._stages[earlier].pods if earlier in self._stages else ():
                self._run.end(pod, completed=True)
        for name in due:
            self._unmade.remove(name)
            for pod in self._stages[name].pods:
                self._run.create(pod)
        return bool(due)

    def _can_complete(self, name: str) -> bool:
        return name in self._completed or name not in self._stages or all(map(self._run.node, self._stages[name].pods))
