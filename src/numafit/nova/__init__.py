"""A filter and a weigher for OpenStack Nova's scheduler. Importing this package imports Nova."""

from numafit.nova.filter import NumaFitFilter
from numafit.nova.weigher import NumaFitWeigher

__all__ = ["NumaFitFilter", "NumaFitWeigher"]
