import pytest

from numafit.model.request import Policy
from numafit.planner.simulation.comparison import Fill
from numafit.planner.simulation.fleet import Setup
from tests.support.paths import EXTERNAL_DATA, needs_external
from tools.packing_matrix import DEMAND, HEADLINE, compare, fleet_for, misses

TRACES = EXTERNAL_DATA / "traces"
ROWS = {"the headline": HEADLINE, "8-GPU pods": ("openb-pods-multigpu50", Setup(Policy.RESTRICTED, skewed=True))}


@needs_external("traces")
@pytest.mark.parametrize(("trace", "setup"), ROWS.values(), ids=list(ROWS))
def test_one_order_meets_the_packing_targets(trace, setup):
    plain, ours = compare(TRACES, trace, fleet_for(TRACES, trace, setup), Fill(DEMAND, [0]))
    assert not misses(trace, setup, plain, ours)
    assert ours.devices_percent > plain.devices_percent and not ours.kubelet_rejections
