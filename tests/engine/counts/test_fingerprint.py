import pytest

from numafit.engine.counts import fingerprint

VECTORS = {
    "no pods": ([], "pfp0v001ef46db3751d8e999"),
    "one pod, as in scheduler-plugins' tests": ([("namespace1", "pod1")], "pfp0v0019e0420efb37746c6"),
    "in any order": ([("namespace2", "pod2"), ("namespace1", "pod1")], "pfp0v00147229ba6b99c1493"),
}


@pytest.mark.parametrize(("pods", "expected"), VECTORS.values(), ids=VECTORS)
def test_fingerprint(pods, expected):
    assert fingerprint(pods) == expected
