"""The one interface of all plugins."""

import math
from collections.abc import Mapping

from numafit.engine.plugins.rules import Rules
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import ScoreContext, Sites
from numafit.model.errors import InputError, shown


class Arguments:
    """A plugin's `arguments` and its `enable...` flags, as text. Numbers may be quoted or not."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self.read: set[str] = set()
        self.warnings: list[str] = []

    def text(self, *keys: str, default: str = "") -> str:
        """The value of the first of `keys` that is given."""
        self.read.update(keys)
        return next((self._values[key].strip() for key in keys if key in self._values), default)

    def words(self, key: str) -> tuple[str, ...]:
        return tuple(word.strip() for word in self.text(key).split(",") if word.strip())

    def number(self, *keys: str, default: float) -> float:
        text = self.text(*keys, default=str(default))
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value <= 1e9:
            raise InputError(f"{keys[0]} is {shown(text)}; write a number from 0 to 1e9")
        return value

    def flag(self, key: str, *, default: bool = True) -> bool:
        text = self.text(key, default=str(default))
        if text.lower() not in ("true", "false"):
            raise InputError(f"{key} is {shown(text)}; write true or false")
        return text.lower() == "true"


class Plugin:
    lasting = True  # a site's cost holds while its node and the `basis` do. If not, it is the same for a whole node

    def __init__(self, arguments: Arguments) -> None:
        """Reads its arguments, and raises InputError for a bad one."""

    def adjust(self, rules: Rules) -> Rules:
        return rules

    def basis(self, context: ScoreContext) -> object:
        """What else its lasting costs depend on."""
        return self

    def cost(self, sites: Sites) -> Floats | None:
        """For each site, its weight times 0 to 100, where lower is better. None if it has no view of this pod."""
        return None
