"""Lists what other projects publish, for the test of numafit's table of fields. It reads their Git repositories.

python -m tools.published_fields crd PROJECT CHECKOUT PATH > tests/data/published/GROUP_KIND.txt
python -m tools.published_fields keys PROJECT CHECKOUT FOLDER... > tests/data/published/NAME.keys
"""

import re
import subprocess
import sys

import yaml

# Kubernetes' own types, which the test takes from a real API server.
_EMBEDDED = {"metadata", "template", "leaderTemplate", "workerTemplate", "volumeClaim", "volumeClaimTemplates"}
_CONSTANT = re.compile(r'^HEAD:(\S+)/\S+?:\s*(?:const )?(\w+)(?: +[\w.]+)? += +(?:(\w+) \+ )?"([^"]*)"', re.MULTILINE)
_KEY = re.compile(r"([a-z.-]+\.)?(volcano\.sh|koordinator\.sh|scheduling\.(sigs\.)?k8s\.io)/[\w.-]+")


def git(checkout, *arguments):
    return subprocess.check_output(["git", "-C", checkout, *arguments], text=True)


def paths(schema, above=""):
    for name, child in schema.get("items", schema).get("properties", {}).items():
        yield above + name
        if name not in _EMBEDDED:
            yield from paths(child, f"{above}{name}.")


def crd(checkout, path):
    definition = next(filter(None, yaml.safe_load_all(git(checkout, "show", f"HEAD:{path}"))))
    return {each for version in definition["spec"]["versions"] for each in paths(version["schema"]["openAPIV3Schema"])}


def keys(checkout, *folders):
    """The Go constants whose value is a label's, an annotation's or a resource's name."""
    source = git(checkout, "grep", " = ", "HEAD", "--", *folders, ":!*_test.go")
    constants = _CONSTANT.findall(source)
    values = {(package, name): text for package, name, prefix, text in constants if not prefix}
    found = (values.get((package, prefix), "") + text for package, _, prefix, text in constants)
    return set(filter(_KEY.fullmatch, found))


if __name__ == "__main__":
    what, project, checkout, *places = sys.argv[1:]
    version = git(checkout, "log", "-1", "--format=%h of %as").strip()
    print(f"# {project} at {version}: {' '.join(places)}")
    print(*sorted({"crd": crd, "keys": keys}[what](checkout, *places)), sep="\n")
