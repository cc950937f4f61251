"""The `minResources` that operators write into a PodGroup, by which Volcano lets a gang into its queue."""

from collections import Counter
from collections.abc import Iterable

from numafit.formats.core.request import ResourceSpec, ResourceStatus, read_request
from numafit.formats.parsing.schema import Document, convert
from numafit.model.resources import format_amount


def min_resources(pods: Iterable[tuple[Document, int]]) -> dict[str, str]:
    """`pods` has each pod spec with how many there are of it."""
    total: Counter[str] = Counter()
    for spec, count in pods:
        request = read_request(convert(spec, ResourceSpec, "template.spec"), ResourceStatus())
        total.update({name: amount * count for name, amount in request.total})
    return {name: format_amount(name, amount) for name, amount in total.items() if amount}
