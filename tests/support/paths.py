"""Where the tests find their data."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
MANIFESTS = ROOT / "examples" / "manifests"

# Machine dumps and traces belong to other people, so they are not in the repository.
EXTERNAL_DATA = Path(os.environ.get("NUMAFIT_EXTERNAL_DATA", ROOT.parent / "shared" / "data"))


def needs_external(folder):
    return pytest.mark.skipif(
        not (EXTERNAL_DATA / folder).is_dir(), reason=f"no {folder}/ in NUMAFIT_EXTERNAL_DATA ({EXTERNAL_DATA})"
    )
