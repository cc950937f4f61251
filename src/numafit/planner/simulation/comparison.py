"""Several configurations on the same arrivals."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from msgspec import Struct

from numafit.formats.trace import TracePod
from numafit.model.errors import InputError
from numafit.planner.simulation.arrivals import as_recorded, shuffled
from numafit.planner.simulation.contenders import Contender
from numafit.planner.simulation.fleet import AnyFleet, Setup
from numafit.planner.simulation.replay import Run, replay


class Fill(Struct, frozen=True):
    """Shuffled pods that never leave, in one order for each seed."""

    demand: float
    seeds: Sequence[int]
    repeat: bool = False  # the trace comes again until the demand is met, or every place for a pod is taken


class Result(Struct, frozen=True, rename="camel"):
    """One configuration's means over the arrival orders."""

    name: str
    devices_percent: float
    cpus_percent: float
    first_refusal: float
    first_refusal_percent_of_bound: float
    refused: float
    kubelet_rejections: float
    stranded_devices: float
    runs: tuple[Run, ...]


class Report(Struct, frozen=True, rename="camel"):
    nodes: int
    cpus: float
    devices: int
    setup: Setup
    trace_pods: int
    left_out: int  # pods that no node takes even when it is empty
    departures: bool
    peak_demand_percent: float
    results: tuple[Result, ...]


class Comparison:
    def __init__(self, fleet: AnyFleet, trace: Sequence[TracePod], fill: Fill | None) -> None:
        """With no `fill`, pods come and go at the trace's own times."""
        pods = fleet.possible(trace)
        if not trace:
            raise InputError(
                "the snapshot has no pod to replay; give a trace with --trace, and the snapshot with --nodes"
            )
        if not pods and fleet.setup.snapshot:
            raise InputError("no pod fits an empty node of the snapshot; `numafit plan` with the same files says why")
        if not pods:
            raise InputError(
                f"no pod of the trace fits an empty node under {fleet.setup.policy}; "
                "check the units of both files, or try --policy best-effort"
            )
        self._fleet, self._trace_pods, self._left_out, self._fill = fleet, len(trace), len(trace) - len(pods), fill
        if fill:
            rounds = -(-fleet.pod_slots // len(pods)) if fill.repeat else 1
            self._orders = [shuffled(pods, fleet.total, fill.demand, seed, rounds) for seed in fill.seeds]
        else:
            self._orders = [as_recorded(pods, fleet.total)]
        self.decisions = sum(map(len, self._orders))  # of one configuration

    def run(self, contenders: Iterable[Contender], advance: Callable[[int], None]) -> Report:
        """`advance` is told how many more decisions have been made."""
        fleet = self._fleet
        return Report(
            nodes=len(fleet.states),
            cpus=fleet.total.cpus,
            devices=fleet.total.gpus,
            setup=fleet.setup,
            trace_pods=self._trace_pods,
            left_out=self._left_out,
            departures=self._fill is None,
            peak_demand_percent=_mean(100 * max(arrival.demand for arrival in order) for order in self._orders),
            results=tuple(
                _result(contender.name, tuple(replay(fleet, contender, order, advance) for order in self._orders))
                for contender in contenders
            ),
        )


def _result(name: str, runs: tuple[Run, ...]) -> Result:
    return Result(
        name=name,
        devices_percent=_mean(run.devices_percent for run in runs),
        cpus_percent=_mean(run.cpus_percent for run in runs),
        first_refusal=_mean(run.first_refusal for run in runs),
        first_refusal_percent_of_bound=_mean(100 * run.first_refusal / run.lp_bound for run in runs),
        refused=_mean(run.refused for run in runs),
        kubelet_rejections=_mean(run.kubelet_rejections for run in runs),
        stranded_devices=_mean(run.stranded_devices for run in runs),
        runs=runs,
    )


def _mean(values: Iterable[float]) -> float:
    return round(fmean(values), 3)
