"""A NUMA- and CPU-topology-aware scheduler."""

from typing import TYPE_CHECKING

from numafit.model.errors import InputError, NumafitError

if TYPE_CHECKING:
    from numafit.planner import Planner

__all__ = ["InputError", "NumafitError", "Planner"]


def __getattr__(name: str) -> object:
    """The planner needs numpy, which the agent and `--help` must not wait for."""
    if name == "Planner":
        from numafit.planner import Planner

        return Planner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
