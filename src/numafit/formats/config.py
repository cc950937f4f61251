"""Volcano's scheduler configuration, bare or in its ConfigMap, which is also ours."""

from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any, Literal

from msgspec import Struct, structs

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.config import Config, Level
from numafit.engine.plugins.nodeorder import NodeOrder
from numafit.engine.plugins.registry import PLUGINS
from numafit.engine.plugins.rules import Defrag, Rules
from numafit.formats.parsing.documents import parse_documents
from numafit.formats.parsing.schema import Document, at, convert, suggestion, texts
from numafit.model.errors import InputError, shown

CONFIG_MAP_KEY = "volcano-scheduler.conf"

# What a user loses with each Volcano plugin and action that numafit lacks.
_LACKING = {
    "conformance": "pods in kube-system are protected from preemption only by their priority",
    "task-topology": "tasks are not grouped by their affinity annotations; use pod affinity",
    "resource-strategy-fit": "resources are not packed and spread each by its own strategy; use binpack",
    "deviceshare": "GPUs are not shared between pods",
    "nodegroup": "a Queue's node group affinity is not honoured; use node affinity",
    "resourcequota": "a PodGroup is not held back by its namespace's quota",
    "sla": "waiting times do not reorder jobs; see gang.reserveAfterSeconds",
    "tdm": "nodes are not lent by time of day",
    "usage": "nodes are not ranked by their measured load",
    "cdp": "new pods have no cooldown before they can be preempted",
    "rescheduling": "pods are moved only for one that waits; see the action defrag",
    "extender": "your extender is not called",
}
_BUILT_IN = ("pdb",)  # disruption budgets always hold
_ACTIONS = dict.fromkeys(
    ("enqueue", "allocate", "backfill", "preempt", "gangpreempt", "reclaim", "gangreclaim", "defrag"), ""
) | {
    "shuffle": "pods are moved only for one that waits; see the action defrag",
}


class _Tier(Struct, forbid_unknown_fields=True):
    plugins: list[dict[str, Any]] = []


class _Entry(Struct):
    name: str
    arguments: dict[str, Any] = {}


class _File(Struct, forbid_unknown_fields=True):
    tiers: list[_Tier] = []
    actions: str | list[str] | None = None
    ranking: Literal["summed", "ordered"] = "summed"
    configurations: Any = None
    metrics: Any = None


def default_config_text() -> str:
    return files(__package__).joinpath("default.yaml").read_text(encoding="utf-8")


def default_config() -> Config:
    return parse_config(default_config_text().encode(), "the default configuration")


def parse_config(data: bytes, source: str) -> Config:
    """From a file's bytes. The ConfigMap may stand among other objects, as `helm template` prints it."""
    documents = [document for _, document in parse_documents(data, source)]
    found = [document for document in documents if "kind" not in document or _embedded(document)]
    if len(found) != 1:
        raise InputError(
            f"{source}: holds {len(found)} scheduler configurations; give one file with `tiers`, "
            f"or one ConfigMap with the key {CONFIG_MAP_KEY}"
        )
    return at(source, read_config, found[0])


def read_config(document: Document) -> Config:
    if text := _embedded(document):
        return parse_config(text.encode(), "the ConfigMap's data")
    file = convert(document, _File)
    if not file.tiers and not file.actions:
        raise InputError("tiers is missing; list the plugins to use, as in Volcano's scheduler configuration")
    warnings: list[str] = []
    rules = _rules_of(file.actions, warnings)
    rules = structs.replace(rules, defrag=_defrag(rules.defrag, file.configurations, warnings))
    tiers, named = [], set()
    for number, tier in enumerate(file.tiers):
        ranking: dict[str, Plugin] = {}
        for index, given in enumerate(tier.plugins):
            path = f"tiers[{number}].plugins[{index}]"
            entry = convert(given, _Entry, path)
            if entry.name in named:
                continue
            named.add(entry.name)
            if built := at(f"{path} ({entry.name})", _plugin, entry, given, warnings):
                plugin, ranks = built
                rules = at(f"{path} ({entry.name})", plugin.adjust, rules)
                ranking |= {entry.name: plugin} if ranks else {}
        tiers.append(ranking)
    if rules.reclaim and not rules.sharing:
        warnings.append(
            "the action reclaim does nothing, since no plugin gives queues a share; add proportion or capacity"
        )
    if file.ranking == "summed":
        tiers = [{name: plugin for tier in tiers for name, plugin in tier.items()}]
    if "pci" not in named:
        pci = PLUGINS["pci"](Arguments({}))
        rules = pci.adjust(rules)
        tiers = [tiers[0] | {"pci": pci}] if file.ranking == "summed" else [*tiers, {"pci": pci}]
    if "bestfit" not in named:
        # With `pci` turned off, the last tie-break must not keep pods from devices in its stead.
        tiers.append({"bestfit": PLUGINS["bestfit"](Arguments({"bestfit.devices": str(rules.spare_devices)}))})
    orders = [plugin for tier in tiers for plugin in tier.values() if isinstance(plugin, NodeOrder)]
    preferences = frozenset(name for plugin in orders for name in plugin.preferences)
    return Config(tuple(Level(tier) for tier in tiers if tier), rules, preferences, tuple(warnings))


def _embedded(document: Document) -> str:
    data = document.get("data") if document.get("kind") == "ConfigMap" else None
    if not isinstance(data, dict):
        return ""
    others = (text for text in data.values() if isinstance(text, str) and "tiers:" in text)
    return str(data.get(CONFIG_MAP_KEY) or next(others, ""))


def _rules_of(actions: str | list[str] | None, warnings: list[str]) -> Rules:
    if actions is None:
        return Rules()
    names = [name.strip() for name in (actions.split(",") if isinstance(actions, str) else actions) if name.strip()]
    for name in names:
        if name not in _ACTIONS:
            raise InputError(f"actions: {shown(name)} is unknown; {suggestion(name, _ACTIONS)}")
        if _ACTIONS[name]:
            warnings.append(f"the action {name} is skipped: {_ACTIONS[name]}")
    kinds = {name.removeprefix("gang") for name in names}
    return Rules(preempt="preempt" in kinds, reclaim="reclaim" in kinds, defrag=Defrag(unasked="defrag" in kinds))


def _defrag(usual: Defrag, configurations: Any, warnings: list[str]) -> Defrag:
    """Volcano keeps the arguments of actions there. Those of its own actions only tune its speed."""
    for index, given in enumerate(configurations if isinstance(configurations, list) else ()):
        if isinstance(given, dict) and given.get("name") == "defrag":
            path = f"configurations[{index}]"
            entry = convert(given, _Entry, path)
            arguments = Arguments(texts(entry.arguments))
            keys = {
                "movesPerHour": usual.moves_per_hour,
                "afterSeconds": usual.after,
                "cooldownSeconds": usual.cooldown,
            }
            rate, after, cooldown = (at(path, partial(arguments.number, key, default=keys[key])) for key in keys)
            warnings += (f"defrag: {each}" for each in _unread(entry, arguments))
            return Defrag(usual.unasked, int(rate), after, cooldown)
    return usual


def _plugin(entry: _Entry, given: Document, warnings: list[str]) -> tuple[Plugin, bool] | None:
    """The plugin, and whether it takes part in the ranking."""
    if entry.name not in PLUGINS:
        if entry.name not in _BUILT_IN:
            lost = _LACKING.get(entry.name) or f"it is unknown; {suggestion(entry.name, PLUGINS)}"
            warnings.append(f"the plugin {shown(entry.name)} is skipped: {lost}")
        return None
    for key in given.keys() - {"name", "arguments"}:
        if not key.startswith("enable"):
            raise InputError(f"unknown field {shown(key)}; {suggestion(key, ('name', 'arguments'))}")
    arguments = Arguments(
        texts(entry.arguments) | texts({key: value for key, value in given.items() if key.startswith("enable")})
    )
    plugin = PLUGINS[entry.name](arguments)
    warnings += [f"{entry.name}: {warning}" for warning in (*arguments.warnings, *_unread(entry, arguments))]
    return plugin, arguments.flag("enableNodeOrder") and type(plugin).cost is not Plugin.cost


def _unread(entry: _Entry, arguments: Arguments) -> Iterator[str]:
    known = sorted(key for key in arguments.read if not key.startswith("enable"))
    for key in sorted(texts(entry.arguments).keys() - arguments.read):
        yield f"the argument {shown(key)} has no effect; {suggestion(key, known) if known else 'remove it'}"
