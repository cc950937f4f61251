"""What a node's free devices offer a pod, before its CPUs and memory are looked at."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice

from msgspec import Struct, structs

from numafit.engine.allocators.dra.candidates import Candidates
from numafit.engine.allocators.dra.choose import Chooser
from numafit.engine.allocators.dra.problem import DeviceChoice, DeviceUse, Problem, Want
from numafit.model.dra import MOST_DEVICES
from numafit.model.refusal import Reason, Refusal

_MOST_COMBINATIONS, _MOST_TRIES = 16, 256  # of the requests' alternatives
GAVE_UP = Refusal(Reason.DEVICES_TAKEN, "the search for its devices gave up; ask for fewer, or with fewer constraints")


class Combination(Struct, frozen=True):
    """One alternative of each request."""

    numbers: tuple[int, ...]
    wants: tuple[Want, ...]


class DeviceOptions:
    """`options_of` gives one object to all nodes with the same problem and the same devices in use."""

    def __init__(self, problem: Problem, use: DeviceUse) -> None:
        self.problem, self.use = problem, use
        self._tries, self._gave_up = 0, False
        self._within: dict[tuple[Combination, int], DeviceChoice | None] = {}
        # Those that the devices can serve, in the pod's order of preference.
        self.combinations = list(islice(self._extending(Combination((), ())), _MOST_COMBINATIONS))

    def in_cell(self, combination: Combination, cell: int) -> DeviceChoice | None:
        layout = self.problem.layout
        if any(layout.places[index].cell not in (cell, None) for index in self.problem.fixed):
            return None
        return self._best(combination, layout.in_cell.get(cell, 0) | layout.unplaced)

    def anywhere(self, combination: Combination) -> DeviceChoice:
        narrow = filter(None, (self.in_cell(combination, cell) for cell in self.problem.layout.in_cell))
        choice = min(narrow, key=lambda each: each.cost, default=None) or self._best(combination, -1)
        choice = choice or Chooser(self.problem, self.use, combination.wants).best(any_will_do=True)
        assert choice
        return choice

    @cached_property
    def error(self) -> Refusal | None:
        """Kubernetes gives up on a pod whose selector fails on a device that it might get."""
        reached = self.combinations[0].numbers if self.combinations else map(len, self.problem.requests)
        for want in (
            want for each, last in zip(self.problem.requests, reached, strict=True) for want in each[: last + 1]
        ):
            if want.failing & ~(0 if want.admin or want.count is None else self.use.taken):
                text = "{detail}; correct it, or guard it with has() or orValue()"
                return Refusal(Reason.INVALID, text, detail=f"a selector of {want.label} fails: {want.error}")
        return None

    @cached_property
    def refusal(self) -> Refusal | None:
        if self.combinations:
            return None
        if self.use.used and (never := self.when_empty.refusal):
            return never
        refusal = GAVE_UP if self._gave_up else self._why_not()
        return refusal if self.use.used else structs.replace(refusal, reason=Reason.NO_DEVICES)

    @cached_property
    def lacking(self) -> int:
        """How many devices must come free at least."""
        if self.combinations or any(request[1:] for request in self.problem.requests):
            return int(not self.combinations)
        return Candidates(self.problem, [request[0] for request in self.problem.requests]).lacking(self.use)

    @property
    def when_empty(self) -> "DeviceOptions":
        return options_of(self.problem, DeviceUse(rooms=self.problem.meters))

    def _best(self, combination: Combination, within: int) -> DeviceChoice | None:
        if (key := (combination, within)) not in self._within:
            self._within[key] = Chooser(self.problem, self.use, combination.wants).best(within)
        return self._within[key]

    def _extending(self, start: Combination) -> Iterator[Combination]:
        requests = self.problem.requests[len(start.wants) :]
        while requests and len(requests[0]) == 1:
            start, requests = Combination((*start.numbers, 0), start.wants + requests[0]), requests[1:]
        self._tries += 1
        chooser = Chooser(self.problem, self.use, start.wants)
        if self._tries > _MOST_TRIES or not chooser.best(any_will_do=True):
            self._gave_up |= chooser.gave_up or self._tries > _MOST_TRIES
            self._tries += chooser.gave_up * _MOST_TRIES // 4
        elif not requests:
            yield start
        else:
            for number, want in enumerate(requests[0]):
                yield from self._extending(Combination((*start.numbers, number), (*start.wants, want)))

    def _why_not(self) -> Refusal:
        problem = self.problem
        for request in problem.requests:
            if all(refusals := [self._alone(want) for want in request]) and (last := refusals[-1]):
                return last
        if rules := problem.rules:
            names = " and ".join(f"{'distinct' if each.distinct else 'the same'} {each.attribute}" for each in rules)
            return Refusal(Reason.DEVICES_TAKEN, "has too few free devices with {detail}", detail=names)
        return Refusal(Reason.DEVICES_TAKEN, "has too few free devices for all of its requests together")

    def _alone(self, want: Want) -> Refusal | None:
        candidates = Candidates(self.problem, [want])
        need = want.count or max(1, candidates.all_of(want, self.use).bit_count())
        free, cause = candidates.free_for(want, self.use).bit_count(), ""
        if need > MOST_DEVICES:
            text = f"has {{needed}} devices for {{resource}}, and a claim holds at most {MOST_DEVICES}; ask for fewer"
        elif self.problem.unsettled and (want.count is None or free < need):
            text, cause = "cannot serve {resource}, since {detail}", self.problem.unsettled
        elif free >= need:
            return None
        elif not want.selected:
            text = "has no device that matches {resource}"
        else:
            text = "has {available} free of the {needed} device(s) that {resource} needs{detail}"
            cause = f", not counting those that {want.why_barred}" if want.barred else ""
        return Refusal(Reason.DEVICES_TAKEN, text, want.label, need, free, cause)


@lru_cache(maxsize=8192)
def options_of(problem: Problem, use: DeviceUse) -> DeviceOptions:
    return DeviceOptions(problem, use)
