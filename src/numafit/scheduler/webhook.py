"""The mutating webhook, which brings annotated pods that name no scheduler to numafit. It never denies a pod."""

import base64
from dataclasses import dataclass

import msgspec
from aiohttp import web

from numafit.formats.annotations.dialects import read_alignment
from numafit.kube.client import JSON, Object
from numafit.model.errors import InputError
from numafit.model.request import Alignment, Qos
from numafit.scheduler.annotations import plugin_lists, requiring_our_plugin
from numafit.scheduler.marker import has_marker, with_marker

_DEFAULT_SCHEDULER = "default-scheduler"


class _AdmissionRequest(msgspec.Struct):
    uid: str
    object: Object


class _Review(msgspec.Struct):
    request: _AdmissionRequest


@dataclass(frozen=True)
class Webhook:
    names: tuple[str, ...]  # pods are sent to the first
    for_extender: bool  # pods stay with kube-scheduler, and get the marker
    require_plugin: bool

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/mutate", self._handle)]

    def review(self, pod: Object) -> tuple[list[Object], list[str]]:
        """A JSON patch, and warnings for whoever creates the pod. A pod that has the patch gets no other."""
        meta, spec = pod["metadata"], pod["spec"]
        scheduler, annotations = spec.get("schedulerName") or _DEFAULT_SCHEDULER, meta.get("annotations", {})
        if spec.get("nodeName") or scheduler not in (_DEFAULT_SCHEDULER, *self.names):
            return [], []
        try:
            # The QoS class decides only which binding a policy implies.
            alignment, warnings = read_alignment(annotations, meta.get("labels", {}), Qos.GUARANTEED)[0], []
        except InputError as error:
            alignment, warnings = Alignment(), [f"numafit will leave this pod Pending: {error}"]
        changes: Object = {}
        if scheduler not in self.names and (alignment.policy or alignment.borrows or warnings):
            if not self.for_extender:
                changes["/spec/schedulerName"] = self.names[0]
            elif not has_marker(pod):
                changes["/spec/containers/0/resources"] = with_marker(spec["containers"][0].get("resources", {}))
        if self.require_plugin and alignment.strict:
            required = annotations | requiring_our_plugin(plugin_lists(annotations))
            changes |= {"/metadata/annotations": required} if required != annotations else {}
        return [{"op": "add", "path": path, "value": value} for path, value in changes.items()], warnings

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            asked = msgspec.json.decode(await request.read(), type=_Review).request
            patch, warnings = self.review(asked.object)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"this is not the AdmissionReview of a pod: {error!r}") from None
        response = {"uid": asked.uid, "allowed": True, "warnings": warnings}
        if patch:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type=JSON)
