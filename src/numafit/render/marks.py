"""The letter and colour of each CPU, and the legend that explains them."""

from collections.abc import Iterable
from itertools import pairwise
from string import ascii_uppercase

from msgspec import Struct, structs

from numafit.model.cpuset import CpuSet, format_list, ids_of
from numafit.model.topology import Topology

# Light enough for dark text, on a dark or a light background.
_COLOURS = (
    *("#6cb6ff", "#ffb454", "#6fdd8b", "#ff9bce", "#b69cff", "#f0e060"),
    *("#56d4dd", "#ff9580", "#b5d65a", "#d8a878", "#e29cf0", "#9db8d8"),
)


class CpuOwner(Struct, frozen=True):
    """A pod or container and the CPUs that it is bound to. Entries with one name share a letter and a colour."""

    name: str
    cpus: CpuSet
    exclusive: bool = True


class Mark(Struct, frozen=True):
    symbol: str  # all of a machine's are equally long
    meaning: str
    colour: str = ""  # none for a free CPU
    solid: bool = False  # filled with its colour, not outlined


class Key(Struct, frozen=True):
    """One line of a legend."""

    mark: Mark
    cpus: str
    note: str = ""


_FREE = Mark(".", "free")
_ISOLATED = Mark("~", "isolated", "#2aa198")
_RESERVED = Mark("#", "reserved", "#b4bcc6", solid=True)
_SEVERAL = Mark("+", "shared by several", "#8c959f")
_CONFLICT = Mark("!", "two exclusive owners", "#ff5555", solid=True)


def assign_marks(
    topology: Topology, owners: Iterable[CpuOwner] | None, reserved: CpuSet
) -> tuple[dict[int, Mark], tuple[Key, ...]]:
    """Each online CPU's mark, and the legend."""
    online = topology.online
    held = _lettered(owners or (), online)
    exclusive = [(mark, cpus) for mark, cpus in held if mark.solid]
    shared = [(mark, cpus) for mark, cpus in held if not mark.solid]
    layers = [
        (_CONFLICT, _overlap(cpus for _, cpus in exclusive)),
        *exclusive,
        (_RESERVED, reserved & online),
        (_SEVERAL, _overlap(cpus for _, cpus in shared)),
        *shared,
        (_ISOLATED, topology.isolated),
        (_FREE, online),
    ]
    width = max(len(mark.symbol) for mark, _ in layers)
    marks: dict[int, Mark] = {}
    legend = [Key(mark, short_list(cpus), "exclusive" if mark.solid else "shared") for mark, cpus in held]
    covered, lettered = 0, {mark for mark, _ in held}
    for mark, cpus in layers:
        visible, covered = cpus & ~covered, covered | cpus
        drawn = mark if mark in lettered else structs.replace(mark, symbol=mark.symbol * width)
        marks |= dict.fromkeys(ids_of(visible), drawn)
        if visible and mark not in lettered and (mark is not _FREE or owners is not None):
            legend.append(Key(drawn, short_list(visible)))
    return marks, tuple(legend)


def printable(text: str) -> str:
    """Users' text with no control character that a terminal would obey or XML would refuse."""
    return "".join(character if character.isprintable() else "?" for character in text)


def short_list(cpus: CpuSet) -> str:
    """A kernel list, but CPUs that alternate between sockets read `0,2,..,110`."""
    ids = ids_of(cpus)
    steps = {later - earlier for earlier, later in pairwise(ids)}
    return (
        f"{ids[0]},{ids[1]},..,{ids[-1]}" if len(ids) > 4 and len(steps) == 1 and 1 not in steps else format_list(cpus)
    )


def _lettered(owners: Iterable[CpuOwner], online: CpuSet) -> list[tuple[Mark, CpuSet]]:
    """Capitals are exclusive. Past 26 owners every letter gets a number, so that no two are ever alike."""
    merged: dict[tuple[str, bool], CpuSet] = {}
    for owner in owners:
        if cpus := owner.cpus & online:
            merged[owner.name, owner.exclusive] = merged.get((owner.name, owner.exclusive), 0) | cpus
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(name for name, _ in merged))}
    digits = len(str((len(ranks) - 1) // 26)) if len(ranks) > 26 else 0
    held = []
    for (name, exclusive), cpus in merged.items():
        number, letter = divmod(ranks[name], 26)
        symbol = ascii_uppercase[letter] + (str(number).zfill(digits) if digits else "")
        colour = _COLOURS[ranks[name] % len(_COLOURS)]
        held.append((Mark(symbol if exclusive else symbol.lower(), printable(name), colour, exclusive), cpus))
    return held


def _overlap(sets: Iterable[CpuSet]) -> CpuSet:
    seen = twice = 0
    for cpus in sets:
        twice |= seen & cpus
        seen |= cpus
    return twice
