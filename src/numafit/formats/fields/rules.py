"""The terms in which the table of fields is written."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, TypeAlias

from msgspec import Struct

from numafit.formats.parsing.schema import Document


class Handling(Enum):
    READ = auto()  # honoured, with all that is below it
    HARMLESS = auto()  # its owner's scheduler would place no pod otherwise for it


class Unmet(Struct, frozen=True):
    """A field that steers its owner's scheduler, and that numafit does not follow."""

    effect: str  # completes "FIELD is ignored: ..."; for one that `waits`, what to do instead
    when: Callable[[Any, Document], object] = lambda value, _: value  # given its value and the whole object
    waits: str = ""  # the feature's name, if placing the pod without it would be wrong
    plan_only: bool = False  # in a cluster, a controller or an admission plugin sees to it


class Part:
    """A mapping in a manifest, or each of a list of them, or the JSON in an annotation."""

    def __init__(
        self, title: str = "", /, *, read: str = "", harmless: str = "", closed: bool = True, **rules: "FieldRule"
    ) -> None:
        """`read` and `harmless` are names between spaces. A part that is not `closed` takes any other name too."""
        self.title, self.closed = title, closed
        self.rules: dict[str, FieldRule] = {
            **dict.fromkeys(read.split(), Handling.READ),
            **dict.fromkeys(harmless.split(), Handling.HARMLESS),
            **rules,
        }
        # The checks go only where they could find something.
        self.watched: dict[str, Unmet | Part] = {
            name: rule
            for name, rule in self.rules.items()
            if isinstance(rule, Unmet) or (isinstance(rule, Part) and rule.watched)
        }
        # The same, as the names to look for at each path.
        inner = {name: rule for name, rule in self.watched.items() if closed and isinstance(rule, Part)}
        own = frozenset(self.watched.keys() - inner.keys())
        self.probes: list[tuple[tuple[str, ...], frozenset[str]]] = [((), own)] if own else []
        self.probes += [((name, *path), names) for name, rule in inner.items() for path, names in rule.probes]
        self.leaves = frozenset(name for name, rule in self.rules.items() if not isinstance(rule, Part))


FieldRule: TypeAlias = Handling | Unmet | Part


def each(rule: FieldRule, names: str, prefix: str = "") -> dict[str, FieldRule]:
    return {prefix + name: rule for name in names.split()}


def keyed(*rules: Mapping[str, FieldRule]) -> Part:
    """Labels, annotations or resources, whose names anyone may choose."""
    merged: dict[str, Any] = {name: rule for some in rules for name, rule in some.items()}
    return Part(closed=False, **merged)


def metadata(keys: Part | None = None, title: str = "") -> Part:
    """`keys` has the labels and annotations that mean something. One in the wrong place of the two counts too."""
    return Part(
        title,
        read="name generateName namespace uid resourceVersion creationTimestamp deletionTimestamp",
        harmless="deletionGracePeriodSeconds finalizers generation managedFields selfLink",
        labels=keys or keyed(),
        annotations=keys or keyed(),
        ownerReferences=Part(read="kind name uid controller", harmless="apiVersion blockOwnerDeletion"),
    )


def whole_object(title: str = "", /, keys: Part | None = None, read: str = "", **rules: Any) -> Part:
    return Part(title, read=f"apiVersion kind {read}", **{"metadata": metadata(keys), **rules})
