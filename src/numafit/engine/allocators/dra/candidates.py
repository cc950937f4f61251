"""The devices that each request can still have, as others are picked. This is where Kubernetes' rules are kept."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from operator import or_
from typing import NamedTuple

from numafit.engine.allocators.dra.problem import DeviceUse, Draws, Problem, Want
from numafit.model.cpuset import ids_of, mask_of
from numafit.model.dra import MOST_DEVICES


class Remaining(NamedTuple):
    masks: tuple[int, ...]  # by want; 0 once it has all that it needs
    needs: tuple[int, ...]
    common: tuple[int, ...]  # by rule: the values that all of its devices have so far
    use: DeviceUse


class Candidates:
    def __init__(self, problem: Problem, wants: Sequence[Want]) -> None:
        self._problem, self._wants = problem, wants
        self._having: dict[tuple[int, int], int] = {}
        self._under = [[w for w, want in enumerate(wants) if r in want.rules] for r in range(len(problem.rules))]
        self._overlapping = any(one.selected & other.selected for one, other in combinations(wants, 2))

    def start(self, use: DeviceUse, within: int = -1) -> Remaining | None:
        """None if the wants plainly cannot be met. Devices outside `within` are not given out."""
        masks, needs, sizes = [], [], Counter[int]()
        for want in self._wants:
            mask = self.free_for(want, use) & within
            for rule in want.rules:
                mask &= self._with_any(rule, -1)
            masks.append(mask)
            needs.append(want.count or self.all_of(want, use).bit_count())
            sizes[want.claim] += needs[-1]
            if not needs[-1] or sizes[want.claim] > MOST_DEVICES or (want.count is None and self._problem.unsettled):
                return None
        return self._narrowed(masks, needs, (-1,) * len(self._under), use)

    def free_for(self, want: Want, use: DeviceUse) -> int:
        return self._affordable(want, want.selected & ~want.barred & ~(0 if want.admin else use.taken), use)

    def all_of(self, want: Want, use: DeviceUse) -> int:
        """What `All` means: a shared device that has no room for the request is not among them."""
        if not want.shares:
            return want.selected
        return mask_of(index for index in ids_of(want.selected) if _covers(use.rooms, want.shares[index]))

    def picking(self, before: Remaining, w: int, device: int) -> Remaining | None:
        problem, want, bit = self._problem, self._wants[w], 1 << device
        masks, needs, common, use = list(before.masks), list(before.needs), list(before.common), before.use
        needs[w] -= 1
        masks[w] = masks[w] & ~bit if needs[w] else 0
        if self._overlapping and not problem.shared & bit:
            masks = [mask & ~bit if self._exclude(w, v) else mask for v, mask in enumerate(masks)]
        for r in want.rules:
            rule = problem.rules[r]
            common[r] &= rule.values[device]
            allowed = ~self._with_any(r, rule.values[device]) if rule.distinct else self._with_any(r, common[r])
            for v in self._under[r]:
                masks[v] &= allowed
        if draws := self._draws(want, device, use):
            rooms = list(use.rooms)
            for meter, amount in draws:
                rooms[meter] -= amount
            use = DeviceUse(use.taken, use.used | bit, tuple(rooms))
            masks = [self._affordable(other, mask, use) for other, mask in zip(self._wants, masks, strict=True)]
        return self._narrowed(masks, needs, tuple(common), use)

    def lacking(self, use: DeviceUse) -> int:
        """How many devices must come free at least."""
        masks = [self.free_for(want, use) for want in self._wants]
        if self._problem.meters or self._problem.shared or any(want.admin for want in self._wants):
            return 1  # one that comes free may make room for many
        return max(1, _unmatched(masks, [want.count or want.selected.bit_count() for want in self._wants]))

    def _exclude(self, w: int, v: int) -> bool:
        """Whether two wants cannot have one device. As in kube-scheduler, a later claim may monitor an earlier's."""
        earlier, later = self._wants[min(w, v)], self._wants[max(w, v)]
        return not later.admin or earlier.claim == later.claim

    def _draws(self, want: Want, device: int, use: DeviceUse) -> Draws:
        problem, bit = self._problem, 1 << device
        counters = problem.counters[device] if problem.counters and not use.used & problem.shared & bit else ()
        return counters + want.shares[device] if want.shares else counters

    def _affordable(self, want: Want, mask: int, use: DeviceUse) -> int:
        if not use.rooms:
            return mask
        return mask_of(index for index in ids_of(mask) if _covers(use.rooms, self._draws(want, index, use)))

    def _with_any(self, rule: int, values: int) -> int:
        if (key := (rule, values)) not in self._having:
            self._having[key] = mask_of(i for i, own in enumerate(self._problem.rules[rule].values) if own & values)
        return self._having[key]

    def _narrowed(
        self, masks: list[int], needs: list[int], common: tuple[int, ...], use: DeviceUse
    ) -> Remaining | None:
        for r, rule in enumerate(self._problem.rules):
            if not (under := [w for w in self._under[r] if needs[w]]):
                continue
            values = reduce(or_, (rule.values[i] for i in ids_of(reduce(or_, (masks[w] for w in under)))), 0)
            if rule.distinct:
                if values.bit_count() < sum(needs[w] for w in under):
                    return None
                continue
            groups = (self._with_any(r, 1 << value) for value in ids_of(values & common[r]))
            allowed = reduce(or_, (each for each in groups if self._suffice(masks, needs, under, each)), 0)
            for w in under:
                masks[w] &= allowed
        if not self._suffice(masks, needs, range(len(masks)), -1):
            return None
        return Remaining(tuple(masks), tuple(needs), common, use)

    def _suffice(self, masks: Sequence[int], needs: Sequence[int], wants: Sequence[int], within: int) -> bool:
        if any((masks[w] & within).bit_count() < needs[w] for w in wants):
            return False
        if not self._overlapping:
            return True
        rivals = [w for w in wants if not (self._wants[w].admin or masks[w] & self._problem.shared)]
        return not _unmatched([masks[w] & within for w in rivals], [needs[w] for w in rivals])


def _covers(rooms: Sequence[int], draws: Draws) -> bool:
    return all(rooms[meter] >= amount for meter, amount in draws)


def _unmatched(masks: Sequence[int], needs: Sequence[int]) -> int:
    """What a maximum matching of devices to requests leaves unmet."""
    held, free = [0] * len(masks), reduce(or_, masks, 0)

    def augment(w: int, seen: set[int]) -> bool:
        nonlocal free
        seen.add(w)
        if own := masks[w] & free:
            held[w], free = held[w] | own & -own, free & ~(own & -own)
            return True
        for v in range(len(masks)):
            if v not in seen and (theirs := held[v] & masks[w]) and augment(v, seen):
                held[w], held[v] = held[w] | theirs & -theirs, held[v] & ~(theirs & -theirs)
                return True
        return False

    return sum(not augment(w, set()) for w, need in enumerate(needs) for _ in range(need))
