"""Plays the controllers and the scheduler against each other, until neither has anything left to do."""

from collections.abc import Sequence

from numafit.model.outcomes import Changes, NodeChange
from numafit.planner.controllers.manager import Agenda
from numafit.planner.controllers.rollout import Rolling
from numafit.planner.controllers.stages import Flow
from numafit.planner.run import PlanRun
from numafit.planner.whatif.drain import Drain


class Scenario:
    """Rollouts go as far as they can before any eviction, and later stages of jobs come last."""

    def __init__(self, run: PlanRun, agenda: Agenda, drained: Sequence[str], offsets: dict[str, int]) -> None:
        self.run, self._drained, self._offsets = run, drained, offsets
        self._scales = {(each.namespace, each.workload): each.count for each in agenda.updates}
        self._rollouts = [Rolling(update, run) for update in agenda.updates]
        self._flows = [Flow(stages, run) for stages in agenda.flows]
        self._drain: Drain | None = None

    def play(self) -> None:
        """It can go on after the cluster has gained nodes."""
        self._until_still(self._rollouts)
        if self._drained:
            self._drain = self._drain or Drain(self.run, self._drained, self._offsets, self._scales)
            self._until_still([self._drain, *self._rollouts])
        while _any_step(self._flows):
            self.run.settle_the_new()
        self.run.finish()

    @property
    def changes(self) -> Changes:
        nodes: list[NodeChange] = self._drain.outcome() if self._drain else []
        return Changes(tuple(each.outcome() for each in self._rollouts), tuple(nodes), tuple(self.run.lost))

    def _until_still(self, controllers: Sequence[Rolling | Drain]) -> None:
        self.run.settle()
        while _any_step(controllers):
            self.run.settle(thorough=False)
            while _any_step(controllers):
                self.run.settle(thorough=False)
            self.run.settle()


def _any_step(controllers: Sequence[Rolling | Drain | Flow]) -> bool:
    """Each takes its step."""
    return sum(each.step() for each in controllers) > 0
