"""`predicates`: Kubernetes' ordinary constraints. They hold whether or not it is listed; it only has switches."""

from msgspec import structs

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.rules import Rules
from numafit.model.refusal import Reason

_OPTIONAL = {
    "PodAffinity": (Reason.POD_AFFINITY, Reason.POD_ANTI_AFFINITY),
    "PodTopologySpread": (Reason.TOPOLOGY_SPREAD,),
    "NodeVolumeLimits": (Reason.VOLUME_LIMIT,),
}
_ALWAYS = ("NodeAffinity", "NodePorts", "TaintToleration", "VolumeZone", "VolumeBinding")


class Predicates(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        off = [name for name in (*_OPTIONAL, *_ALWAYS) if not arguments.flag(f"predicate.{name}Enable")]
        self._ignored = frozenset(reason for name in off for reason in _OPTIONAL.get(name, ()))
        arguments.flag("predicate.CacheEnable")
        arguments.warnings += [
            f"{name} stays on, because a pod that breaks it could not start" for name in off if name in _ALWAYS
        ]

    def adjust(self, rules: Rules) -> Rules:
        return structs.replace(rules, ignored=self._ignored)
