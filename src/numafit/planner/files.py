"""A planner filled from files."""

from collections.abc import Sequence
from pathlib import Path

from numafit.formats.config import parse_config
from numafit.formats.schema import at
from numafit.host.files import read_documents, read_file
from numafit.planner.planner import Planner


def planner_from(paths: Sequence[str], config: Path | None) -> Planner:
    planner = Planner(parse_config(read_file(config), str(config)) if config else None)
    for where, manifest in read_documents(paths):
        at(where, planner.apply, manifest)
    return planner
