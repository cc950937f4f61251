"""Regular expressions as Go reads them. RE2 takes linear time, and is loaded only if there is one."""

from collections.abc import Iterable, Sequence
from typing import Any

_MOST_MEMORY = 1 << 30  # a cap on all patterns together, not an allocation


def pattern_error(pattern: str) -> str:
    import re2

    try:
        re2.compile(pattern, _options())
    except re2.error as error:
        return str(error.args[0].decode(errors="replace").partition(":")[0])
    return ""


def matching(patterns: Sequence[str], names: Iterable[str]) -> dict[str, list[int]]:
    """For each pattern, the positions of the names in which it is found. Each name is scanned once."""
    if not patterns:
        return {}
    import re2

    found: dict[str, list[int]] = {pattern: [] for pattern in patterns}
    options = _options()
    options.max_mem = _MOST_MEMORY
    together = re2.Set.SearchSet(options)
    for pattern in patterns:
        together.Add(pattern)
    together.Compile()
    for position, name in enumerate(names):
        for index in together.Match(name) or ():
            found[patterns[index]].append(position)
    return found


def _options() -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    return options
