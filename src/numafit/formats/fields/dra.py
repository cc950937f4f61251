"""The fields of `resource.k8s.io`. Their readers refuse an unknown field by name, so a snapshot must keep it."""

from numafit.formats.dra import GROUP
from numafit.formats.dra.claims import EXTENDED_ANNOTATION
from numafit.formats.fields.rules import Handling, Part, Unmet, keyed, metadata, whole_object

_CONFIG = Part(read="requests", opaque=Part(read="driver", harmless="parameters"))
_CLAIM_SPEC = Part(devices=Part(read="requests constraints", config=_CONFIG))
_RESULT = Part(
    read="request driver pool device adminAccess shareID consumedCapacity bindingConditions bindingFailureConditions",
    harmless="tolerations",
)
_CLAIM_STATUS = Part(
    read="reservedFor",
    allocation=Part(read="nodeSelector allocationTimestamp", devices=Part(results=_RESULT, harmless="config")),
    devices=Part(
        read="driver pool device",
        harmless="data networkData shareID",
        conditions=Part(read="type status", harmless="lastTransitionTime message observedGeneration reason"),
    ),
)
_CLAIM_METADATA = metadata(keyed({EXTENDED_ANNOTATION: Handling.READ}))
_CLAIM_METADATA.rules["finalizers"] = Handling.READ
_FOR_THE_CLAIM = Part(closed=False, labels=keyed(), annotations=keyed())
_WIDER = Unmet("the rule taints every device that its driver, pool and device select")
_TAINTED = Part(read="driver pool device", deviceClassName=_WIDER, selectors=_WIDER)

FIELDS = {
    (GROUP, "DeviceClass"): whole_object(spec=Part(read="selectors extendedResourceName", config=_CONFIG)),
    (GROUP, "ResourceSlice"): whole_object(read="spec"),
    (GROUP, "DeviceTaintRule"): whole_object(spec=Part(read="taint", deviceSelector=_TAINTED), harmless="status"),
    (GROUP, "ResourceClaim"): whole_object(metadata=_CLAIM_METADATA, spec=_CLAIM_SPEC, status=_CLAIM_STATUS),
    (GROUP, "ResourceClaimTemplate"): whole_object(spec=Part(spec=_CLAIM_SPEC, metadata=_FOR_THE_CLAIM)),
}
