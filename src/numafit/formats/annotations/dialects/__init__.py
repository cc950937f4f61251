"""Each system's pod annotations, translated into the one `Alignment`."""

from collections.abc import Mapping

from numafit.formats.annotations.dialects import ack, koordinator, native, volcano
from numafit.formats.annotations.dialects.wishes import Wishes
from numafit.model.placement import Placement
from numafit.model.pod import Dialect, Pod
from numafit.model.request import Alignment, CpuBindPolicy, Policy, Qos, Request

# The first that speaks on a point decides it.
_READERS = (
    (Dialect.NONE, native.read),
    (Dialect.NONE, volcano.read),
    (Dialect.ACK, ack.read),
    (Dialect.KOORDINATOR, koordinator.read),
)


def read_alignment(
    annotations: Mapping[str, str], labels: Mapping[str, str], qos: Qos, *, batch: bool = False
) -> tuple[Alignment, Dialect]:
    """Raises InputError, with the valid values, for a value that no dialect knows. `batch` pods ask for batch-cpu."""
    wishes, dialects = Wishes(), Dialect.NONE
    if not annotations and not batch and koordinator.QOS_LABEL not in labels:
        return Alignment(), dialects
    for dialect, read in _READERS:
        if read(annotations, labels, wishes):
            dialects |= dialect
    policy, bind = wishes.policy, wishes.bind
    own_cpus = wishes.isolated or wishes.lends or wishes.quiet or (wishes.smt is not None and wishes.smt_required)
    explicit = (bind is not None or own_cpus) and not wishes.borrows
    if explicit:
        policy, bind = policy or Policy.BEST_EFFORT, bind or CpuBindPolicy.CORES
    elif wishes.apart or policy not in (None, Policy.NONE):
        policy = policy or Policy.BEST_EFFORT
        bind = CpuBindPolicy.CORES if qos is Qos.GUARANTEED else CpuBindPolicy.CELL
    else:
        bind = None
    return Alignment(
        policy,
        bind,
        explicit or wishes.borrows,
        wishes.smt,
        wishes.smt_required,
        wishes.isolated,
        lends=wishes.lends and explicit,
        borrows=wishes.borrows or ((wishes.may_borrow or batch) and qos is Qos.BEST_EFFORT and not explicit),
        quiet=wishes.quiet,
        apart=wishes.apart,
    ), dialects


def read_foreign_placement(annotations: Mapping[str, str], request: Request) -> Placement | None:
    """The CPUs that ACK or Koordinator gave a running pod."""
    return koordinator.read_result(annotations, request) or ack.read_result(annotations, request)


def result_annotations(pod: Pod, placement: Placement, cell_cpus: Mapping[int, int]) -> dict[str, str]:
    """The placement in the dialects that the pod asked in. `cell_cpus` has each cell's CPUs."""
    results: dict[str, str] = {}
    if Dialect.ACK in pod.dialect:
        results |= ack.write_result(placement, cell_cpus)
    if Dialect.KOORDINATOR in pod.dialect:
        results |= koordinator.write_result(placement)
    return results
