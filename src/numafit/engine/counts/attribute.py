"""Deal the use that a report counts out among the pods that may have caused it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import TypeAlias

from msgspec import Struct

from numafit.engine.counts.tenant import CountedPod, Use, fill, totals

MAX_STEPS = 400  # beyond the first attribution, which is greedy
MAX_SPLITS = 16  # of one pod's containers over the cells

_Cost: TypeAlias = tuple[int, float, int]  # required pods left out, the share left unexplained, pods out of place


class Candidate(Struct, frozen=True):
    tenant: CountedPod
    required: bool  # the report must count it
    movable: bool  # it may be elsewhere than we think


class Attribution(Struct, frozen=True):
    shares: tuple[Use | None, ...]  # by claim; None if the report does not count it
    left: Use


class Attributions(Struct, frozen=True):
    best: list[Attribution]  # all equally good
    satisfied: bool  # every required pod is in them
    exhaustive: bool  # there is no other as good


def attribute(claims: Sequence[Candidate], pool: Use, *, all_ways: bool) -> Attributions:
    """Earlier claims are served first. Without `all_ways`, the first perfect attribution ends the search."""
    search = _Search(claims, pool, all_ways)
    search.run()
    return Attributions(search.best, not search.cost[0], not search.stopped)


class _Search:
    def __init__(self, claims: Sequence[Candidate], pool: Use, all_ways: bool) -> None:
        self.claims = claims
        self.pool = pool
        self.all_ways = all_ways
        self.cells = sorted({cell for cell, _ in pool})
        self.homes = [None if claim.tenant.use is None else claim.tenant.visible(claim.tenant.use) for claim in claims]
        self.best: list[Attribution] = []
        self.cost: _Cost = (len(claims) + 1, 0, 0)
        self.stopped = False

    def run(self) -> None:
        """Depth first, with a stack of its own because a node may have a thousand pods."""
        stack: list[Iterator[tuple[tuple[Use | None, ...], Use, int, int]]] = [iter([((), self.pool, 0, 0)])]
        steps = 0
        while stack:
            if steps > MAX_STEPS or (self.cost[:2] == (0, 0) and not self.all_ways):
                self.stopped = True
                return
            steps += bool(self.best)
            step = next(stack[-1], None)
            if step is None:
                stack.pop()
                continue
            shares, left, missing, moved = step
            if len(shares) == len(self.claims):
                self._note(Attribution(shares, left), missing, moved)
            elif (missing, 0, moved) <= self.cost:
                stack.append(self._next_steps(shares, left, missing, moved))

    def _note(self, found: Attribution, missing: int, moved: int) -> None:
        cost = (missing, sum(amount / self.pool[key] for key, amount in sorted(found.left.items())), moved)
        if cost < self.cost:
            self.cost, self.best = cost, []
        if cost == self.cost:
            self.best.append(found)

    def _next_steps(
        self, shares: tuple[Use | None, ...], left: Use, missing: int, moved: int
    ) -> Iterator[tuple[tuple[Use | None, ...], Use, int, int]]:
        claim, home = self.claims[len(shares)], self.homes[len(shares)]
        if home is not None and home <= left:
            yield (*shares, home), left - home, missing, moved
        if home is None or claim.movable:
            for share, scattered in self._places(claim.tenant, left):
                if share != home:
                    yield (*shares, share), left - share, missing, moved + (home is not None) + scattered
        yield (*shares, None), left, missing + claim.required, moved

    def _places(self, tenant: CountedPod, left: Use) -> Iterator[tuple[Use, bool]]:
        """Each container in one cell, or else the pod in any pieces."""
        homes = [[cell for cell in self.cells if _in_cell(part, cell) <= left] for part in tenant.parts]
        together = [(cell,) * len(homes) for cell in self.cells if all(cell in cells for cells in homes)]
        seen = []
        for cells in (*together, *islice(product(*homes), MAX_SPLITS)):
            share = sum(map(_in_cell, tenant.parts, cells), Counter[tuple[int, str]]())
            if share <= left and share not in seen:
                seen.append(share)
                yield share, False
        if not seen and tenant.may_span and tenant.running <= totals(left):
            yield fill(tenant.running, left), True


def _in_cell(part: Counter[str], cell: int) -> Use:
    return Counter({(cell, resource): amount for resource, amount in part.items()})
