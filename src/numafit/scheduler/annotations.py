"""The annotations that ride on a Binding."""

from collections.abc import Mapping

import msgspec

from numafit.formats.annotations.dialects import result_annotations
from numafit.formats.annotations.placement import ANNOTATION, write_placement
from numafit.model.placement import Mode, Placement
from numafit.model.pod import Pod
from numafit.model.report import NodeReport

REQUIRED_PLUGINS = "required-plugins.noderesource.dev"
PLUGIN_NAME = "numafit"  # the name that the agent registers with the runtime
_LONGEST_PLUGIN_LIST = 1024


def binding_annotations(
    pod: Pod, node: str, placement: Placement, report: NodeReport | None, own_plugins: Mapping[str, str]
) -> dict[str, str]:
    """`own_plugins` holds the required-plugins annotations that the pod has already."""
    annotations = placement_annotations(pod, node, placement, report)
    uses_nri = report is not None and report.agent is not None and report.agent.enforcement == "nri"
    if uses_nri and placement.mode is Mode.PIN and pod.request.alignment.strict:
        annotations |= requiring_our_plugin(own_plugins)
    return annotations


def placement_annotations(pod: Pod, node: str, placement: Placement, report: NodeReport | None) -> dict[str, str]:
    annotations = {ANNOTATION: write_placement(placement, pod.uid, node)}
    if report and pod.dialect and not placement.alternatives:  # those dialects can name only one set of CPUs
        annotations |= result_annotations(pod, placement, {cell.id: cell.cpus for cell in report.topology.cells})
    return annotations


def plugin_lists(annotations: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in annotations.items() if key.startswith(REQUIRED_PLUGINS)}


def requiring_our_plugin(own_plugins: Mapping[str, str]) -> dict[str, str]:
    # The runtime reads only the most specific key: the container's, then "/pod", then the bare one.
    return {key: _with_our_plugin(text) for key, text in {REQUIRED_PLUGINS: "[]", **own_plugins}.items()}


def _with_our_plugin(text: str) -> str:
    if len(text) > _LONGEST_PLUGIN_LIST:
        return text
    try:
        names = msgspec.yaml.decode(text, type=list[str] | None) or []
    except (msgspec.DecodeError, ValueError, RecursionError):
        return text  # the runtime refuses such a pod itself, and says why
    return msgspec.json.encode(list(dict.fromkeys([*names, PLUGIN_NAME]))).decode()
