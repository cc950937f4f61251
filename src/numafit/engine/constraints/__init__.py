"""Kubernetes' ordinary constraints, as masks and scores over all nodes."""

from numafit.engine.constraints.index import ClusterObject, ConstraintIndex

__all__ = ["ClusterObject", "ConstraintIndex"]
