"""What operators set, in nova.conf and on host aggregates."""

from typing import Any

import nova.conf
from nova.scheduler import utils
from nova.scheduler.filters.utils import aggregate_values_from_key
from oslo_config import cfg
from oslo_log import log
from oslo_utils.strutils import bool_from_string

CONF = nova.conf.CONF
LOG = log.getLogger(__name__)

MULTIPLIER = "numafit_weight_multiplier"
PACKS = "numafit_packs_cells"

CONF.register_opt(
    cfg.FloatOpt(MULTIPLIER, help="How much NumaFitWeigher counts. If unset, it follows pci_weight_multiplier."),
    group="filter_scheduler",
)


def multiplier(host_state: Any) -> float:
    default = CONF.filter_scheduler[MULTIPLIER]
    if default is None:
        configured = CONF.filter_scheduler.pci_weight_multiplier
        default = utils.get_weight_multiplier(host_state, "pci_weight_multiplier", configured)
    return float(utils.get_weight_multiplier(host_state, MULTIPLIER, default))


def packs_cells(host_state: Any) -> bool:
    """Compute nodes do not report their own setting, so an aggregate may state it."""
    values = aggregate_values_from_key(host_state, PACKS)
    answers = {bool_from_string(value, default=None) for value in values}
    if answers in ({True}, {False}):
        return True in answers
    if answers:
        LOG.warning(
            "Ignoring %s=%r on the aggregates of %s; set it to one of true and false", PACKS, values, host_state.host
        )
    return bool(CONF.compute.packing_host_numa_cells_allocation_strategy)
