"""What the plugins of a Volcano Job add to its pods, as far as scheduling reads it."""

from collections.abc import Container

from numafit.formats.parsing.schema import Document, convert
from numafit.formats.workloads.parts import Manifest, PodContainer, appended, container, containers_of, with_ports

WAITER = "wait-for-master"
_RAY_PORTS = {"port": 6379, "dashboardPort": 8265, "clientPort": 10001}


def plugged_in(plugins: dict[str, list[str]], task: str, tasks: Container[str], spec: Document) -> Manifest:
    """The spec of one task's pods."""
    result = dict(spec)
    for name, arguments in plugins.items():
        flags = _flags(arguments)
        if name == "pytorch" and flags.get("master", "master") in tasks:
            result |= _waiter(result, flags) if task == flags.get("worker", "worker") else {}
            result |= _opened(result, name, flags, {"port": 23456})
        elif name == "mpi" and (task != flags.get("master", "master") or flags.get("worker", "worker") in tasks):
            result |= _opened(result, name, flags, {"port": 22})
        elif name == "ray" and task == flags.get("head", "head"):
            result |= _opened(result, name, flags, _RAY_PORTS, only=flags.get("headContainer", "head"))
    return result


def _flags(arguments: list[str]) -> dict[str, str]:
    """As Go reads them: it stops at the first word that is no flag."""
    flags, words = {}, iter(arguments)
    while (word := next(words, "")).startswith("-") and word.strip("-"):
        name, equals, value = word.lstrip("-").partition("=")
        flags[name] = value if equals else "true" if name == "wait-master-enabled" else next(words, "")
    return flags


def _waiter(spec: Document, flags: dict[str, str]) -> Manifest:
    """It asks for nothing, so its pod is no longer Guaranteed."""
    if flags.get("wait-master-enabled", "").lower() not in ("1", "t", "true"):
        return {}
    if any(each.name == WAITER for each in containers_of(spec, "initContainers")):
        return {}
    return appended(spec, "initContainers", [container(WAITER, flags.get("wait-master-image", "busybox:1.36.1"), {})])


def _opened(spec: Document, plugin: str, flags: dict[str, str], usual: dict[str, int], only: str = "") -> Manifest:
    def missing(each: PodContainer) -> list[int]:
        wanted = [convert(flags.get(key, port), int, f"spec.plugins.{plugin}: --{key}") for key, port in usual.items()]
        listed = [port.container_port for port in each.ports]
        return [number for number in wanted if number not in listed and only in ("", each.name)]

    return with_ports(spec, missing)
