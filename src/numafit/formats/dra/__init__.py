"""The objects of `resource.k8s.io`."""

from collections.abc import Callable

from numafit.formats.dra.claims import read_device_class, read_resource_claim, read_template
from numafit.formats.dra.slices import read_slice, read_taint_rule
from numafit.formats.parsing.schema import Document
from numafit.model.dra import DraObject

GROUP = "resource.k8s.io"

READERS: dict[tuple[str, str], Callable[[Document], DraObject]] = {
    (GROUP, "DeviceClass"): read_device_class,
    (GROUP, "ResourceSlice"): read_slice,
    (GROUP, "DeviceTaintRule"): read_taint_rule,
    (GROUP, "ResourceClaim"): read_resource_claim,
    (GROUP, "ResourceClaimTemplate"): read_template,
}
