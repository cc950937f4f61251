"""Scheduling without a cluster: manifests in, a plan out."""

from numafit.planner.plan import Plan, PlannedPod
from numafit.planner.planner import Planner

__all__ = ["Plan", "PlannedPod", "Planner"]
