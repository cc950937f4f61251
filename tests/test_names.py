import ast
import importlib
import re
from collections import defaultdict

import pytest

from tests.support.paths import ROOT

PUBLIC = {
    "numafit": ["InputError", "NumafitError", "Planner"],
    "numafit.planner": ["Plan", "PlannedPod", "Planner"],
    "numafit.nova": ["NumaFitFilter", "NumaFitWeigher"],
}
MEMBERS = {
    "Planner": ["apply", "delete", "schedule", "warnings"],
    "Plan": ["pods", "complete", "to_dict"],
    "PlannedPod": ["pod", "node", "placement", "preempts", "reason", "message", "to_dict"],
}


def _tree(module):
    return ast.parse((ROOT / "src" / module.replace(".", "/") / "__init__.py").read_text())


@pytest.mark.parametrize(("module", "names"), PUBLIC.items(), ids=list(PUBLIC))
def test_released_names_are_exported_and_documented(module, names):
    # From the source, since importing Nova patches the standard library.
    (exported,) = (node.value for node in _tree(module).body if ast.unparse(node).startswith("__all__"))
    assert set(names) <= set(ast.literal_eval(exported))
    manual = (ROOT / "docs/contributing.md").read_text()
    assert all(f"`{name}`" in manual for name in ast.literal_eval(exported))


@pytest.mark.parametrize(("name", "members"), MEMBERS.items(), ids=list(MEMBERS))
def test_released_members_remain(name, members):
    found = getattr(importlib.import_module("numafit.planner"), name)
    assert set(members) <= set(dir(found() if name == "Planner" else found))


def test_no_two_types_share_a_name():
    files = defaultdict(list)
    for path in sorted((ROOT / "src").rglob("*.py")):
        for name in re.findall(r"(?m)^(?:class (\w+)|(_?[A-Z][a-z]\w*)(?:: TypeAlias)? = )", path.read_text()):
            files["".join(name)].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
