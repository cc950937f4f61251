"""The pages of the manual that are written from the code. Each keeps its own few lines above `MARK`."""

import ast
import asyncio
import json
import re
from types import SimpleNamespace

import typer
import yaml

from numafit import Planner
from numafit.admin.doctor.findings import CHECKS
from numafit.agent.metrics import AgentMetrics
from numafit.cli.app import app
from numafit.formats.annotations import glossary
from numafit.formats.fields import keys
from numafit.formats.fields.pods import TEMPLATE
from numafit.formats.fields.rules import Handling, Part, Unmet
from numafit.formats.fields.table import FIELDS, UNREAD_KINDS
from numafit.formats.workloads.catalog import EXPANDERS, described_kinds
from numafit.render.fleet import fleet_view
from numafit.render.svg import machine_svg
from numafit.scheduler import metrics as scheduler_metrics
from tests.support.paths import ROOT

MARK = "<!-- `make reference` writes the rest of this page from the code. -->\n"
CHART = ROOT / "deploy" / "chart"


def table(titles, entries):
    lines = [titles, ["---"] * len(titles), *entries]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def code(*words):
    return ", ".join(f"`{word}`" for word in words)


def command_list():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        shown = [each for each in command.params if not each.hidden]
        yield f"## {name}\n\n{command.help}\n"
        yield table(("Option", "Default", "Meaning"), map(_option, shown))
        if command.epilog:
            yield f"{command.epilog}\n"


def _option(param):
    flags, default = [*param.opts, *param.secondary_opts], param.default
    if param.param_type_name == "argument":
        flags = [param.metavar]
    elif param.metavar:
        flags[-1] += f" {param.metavar}"
    text = param.help + (f" One of {code(*choices)}." if (choices := param.type_descriptor.choices) else "")
    if param.envvar:
        default = f"${param.envvar}"
    unset = default is None or default is False or default == ""
    return code(*flags), "" if unset else "on" if default is True else code(default), text


def annotation_list():
    yield "## What a pod can ask for\n"
    for key, meaning in glossary.ASKED.items():
        yield from _meaning(key, meaning, "Value")
    yield "## What numafit writes\n"
    yield table(("Key", "Meaning"), ((code(k), each.text) for k, each in glossary.WRITTEN.items() if not each.parts))
    for key, meaning in glossary.WRITTEN.items():
        yield from _meaning(key, meaning, "Field") if meaning.parts else ()


def _meaning(key, meaning, title):
    yield f"### `{key}`\n\n{meaning.text}\n"
    if meaning.parts:
        yield table((title, "Meaning"), ((code(name), text) for name, text in meaning.parts.items()))


def metric_list():
    yield "## The scheduler\n"
    scheduler = scheduler_metrics.Metrics(Planner().cluster, SimpleNamespace(watches={}, unreadable=()), (), bool)
    for name, module in ("claim_writes", "claims"), ("repins", "repinner"), ("move_orders", "moves"):
        source = (ROOT / "src" / "numafit" / "scheduler" / f"{module}.py").read_text()  # these need a live client
        results = ast.literal_eval(re.search(r"self\.results = .*fromkeys\((\(.*?\))", source)[1])
        setattr(scheduler, name, dict.fromkeys(results, 0))
    asyncio.run(scheduler.gather())
    yield _metrics(scheduler.registry)
    yield "## The agent\n"
    agent = AgentMetrics()
    agent.replied("CreateContainer", 0)
    yield _metrics(agent.registry)
    yield "## Alerts\n"
    [group] = yaml.safe_load((CHART / "monitoring" / "alerts.yaml").read_text())["groups"]
    yield table(("Alert", "Severity", "After", "Meaning", "What to do"), map(_alert, group["rules"]))


def _metrics(registry):
    entries = []
    for family in registry.collect():
        labels = {name: [] for name in getattr(family, "_labelnames", ())}
        for sample in family.samples:
            for name in sample.labels.keys() - {"le"}:
                labels.setdefault(name, []).append(sample.labels[name])
        if "method" in labels:  # the runtime's calls are not known before it makes them
            labels["method"] = []
        known = (code(name) + f": {code(*dict.fromkeys(values))}" * bool(values) for name, values in labels.items())
        name = family.name + "_total" * (family.type == "counter")
        entries.append((code(name), family.type, family.documentation, "; ".join(known)))
    return table(("Metric", "Type", "Meaning", "Labels"), sorted(each for each in entries if "`numafit_" in each[0]))


def _alert(rule):
    summary = rule["annotations"]["summary"].replace("{{ $value }}", "N")
    summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda match: match[1].upper(), summary)
    after = rule.get("for", "")
    return code(rule["alert"]), rule["labels"]["severity"], after, summary, rule["annotations"]["description"]


def value_list():
    text = (CHART / "values.yaml").read_text()
    schema = json.loads((CHART / "values.schema.json").read_text())
    yield table(("Value", "Default", "Meaning"), _values(yaml.compose(text), schema, text.splitlines()))


def _values(mapping, schema, lines, above=""):
    """A value's comment ends its line, or stands right above it."""
    for key, value in mapping.value:
        if "properties" in (described := schema["properties"][key.value]):
            yield from _values(value, described, lines, f"{above}{key.value}.")
            continue
        at = key.start_mark.line
        comment = lines[at].partition("  # ")[2]
        while lines[at := at - 1].lstrip().startswith("#"):
            comment = f"{lines[at].lstrip(' #')} {comment}"
        assert comment, f"values.yaml has no comment for {above}{key.value}"
        default = yaml.SafeLoader("").construct_document(value)
        shown = default if isinstance(default, str) else json.dumps(default)
        yield code(above + key.value), "" if default in (None, "", [], {}) else code(shown), comment.strip()


def object_list():
    for path in sorted((CHART / "crds").iterdir(), reverse=True):
        crd = yaml.safe_load(path.read_text())["spec"]
        schema = crd["versions"][0]["schema"]["openAPIV3Schema"]
        yield f"## {crd['names']['kind']}\n\n{schema['description']}\n"
        own = {"properties": {name: schema["properties"][name] for name in ("spec", "status")}}
        yield table(("Field", "Meaning"), _properties(own))


def _properties(schema, above=""):
    """Fields without a description are named with their parent."""
    for name, field in schema.get("properties", {}).items():
        inner, path, shown = field, above + name, above + name
        while isinstance(each := inner.get("items") or inner.get("additionalProperties"), dict):
            inner, path = each, path + ("[]" if "items" in inner else ".*")
        plain = [key for key, child in inner.get("properties", {}).items() if "description" not in child]
        if text := f"{field.get('description', '')} {f'It has {code(*plain)}.' * bool(plain)}".strip():
            yield code(shown), text
        yield from _properties(inner, f"{path}.")


def check_list():
    yield table(("Check", "Finds"), ((code(name), text) for name, text in CHECKS.items()))


def right_list():
    for program in ("scheduler", "agent"):
        template = (CHART / "templates" / f"{program}-rbac.yaml").read_text()
        in_cluster, in_namespace = (part.partition("rules:\n")[2] for part in template.split("---\n")[1:])
        rules = f"# A ClusterRole's rules.\n{in_cluster}---\n# A Role's rules, in numafit's namespace.\n{in_namespace}"
        rules = re.sub(r"  resourceNames: \[{{.*\n", "", rules)  # the Lease's name
        rules = re.sub(r"{{- if .*?\.Values\.([\w.]+)(.*)}}\n(.*)\n{{- end }}", _optional_right, rules)
        rules = rules.removesuffix("{{- end }}\n")
        yield f"## The {program}\n\n```yaml\n{rules}```\n"


def _optional_right(match):
    older = "".join(f", or before Kubernetes {each}" for each in re.findall(r"<(\d+\.\d+)", match[2]))
    return f"# With {match[1]}{older}:\n# {match[3]}"


def rows(part, above=""):
    """(name, rule) of what is not harmless. Templates and the metadata that every object has are left out."""
    for name, rule in part.rules.items():
        if name == "metadata":
            yield from rows(rule.rules["annotations"])
        elif isinstance(rule, Part) and rule is not TEMPLATE:
            yield from rows(rule, f"{above}{name}." if part.closed else f"{name}: ")
        elif rule is not Handling.HARMLESS and above + name not in ("apiVersion", "kind"):
            yield above + name, rule


def names(found):
    """Fields of one parent share a pair of braces."""
    by_parent = {}
    for name in found:
        parent, _, last = name.rpartition(".") if re.fullmatch(r"\w+(\.\w+)+", name) else (name, "", "")
        by_parent.setdefault(parent, []).append(last)
    ends = ("." + (lasts[0] if len(lasts) == 1 else "{" + ", ".join(lasts) + "}") for lasts in by_parent.values())
    return ", ".join(f"`{parent}{end.removesuffix('.')}`" for parent, end in zip(by_parent, ends, strict=True))


def section(title, part):
    found, effects = dict(rows(part)), {}
    for name, rule in found.items():
        if isinstance(rule, Unmet):
            effects.setdefault("the pod stays Pending; " * bool(rule.waits) + rule.effect, []).append(name)
    read = names(name for name, rule in found.items() if not isinstance(rule, Unmet))
    lines = [f"## {title}", *(["", f"Honoured: {read}."] if read else [])]
    if effects:
        lines += ["", "| Not honoured | What happens instead |", "|---|---|"]
        lines += [f"| {names(fields)} | {effect} |" for effect, fields in effects.items()]
    return "\n".join(lines) + "\n"


def field_list():
    titles, workloads = {}, {}
    for (group, kind), part in FIELDS.items():
        titles.setdefault(part, []).append(f"{kind} ({group})" if "." in group else kind)
    yield from (section(", ".join(kinds), part) for part, kinds in titles.items())
    yield section("Resources that a pod asks for", keys.RESOURCES)
    for group, kind in (*EXPANDERS, *described_kinds()):
        workloads.setdefault(group or "core", []).append(kind)
    yield "## Workloads that a plan expands\n"
    yield table(("API group", "Kinds"), ((group, ", ".join(kinds)) for group, kinds in sorted(workloads.items())))
    yield "## Kinds that are not read\n"
    unread = ((kind + f" ({group})" * bool(group), text) for (group, kind), text in UNREAD_KINDS.items())
    yield table(("Kind", "What happens instead"), unread)


GENERATED = {
    ROOT / "docs" / f"{name}.md": parts
    for name, parts in {
        "commands": command_list,
        "annotations": annotation_list,
        "values": value_list,
        "metrics": metric_list,
        "checks": check_list,
        "objects": object_list,
        "rights": right_list,
        "fields": field_list,
    }.items()
}


def generated(page):
    return "\n".join([page.read_text().partition(MARK)[0] + MARK, *GENERATED[page]()])


def picture():
    """The README's: the demo's server after the plan."""
    planner = Planner()
    for manifest in yaml.safe_load_all((ROOT / "examples" / "gpus.yaml").read_text()):
        planner.apply(manifest)
    planner.schedule()
    [server] = fleet_view(planner.cluster.ledger)
    return machine_svg(server.core_map())
