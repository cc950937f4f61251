import pytest

from numafit.model.errors import InputError
from tests.support.audit import MIB, audited, measured, measurement, running
from tests.support.commands import invoke, prose
from tests.support.manifests import machine

NAMES = ("gone", "better", "same", "worse", "new")


def cluster(*remote):
    pods = (measured(name, "0", {0: 100, 1: size}) for name, size in zip(NAMES, remote, strict=True))
    return [machine(), *(running(name, "100m") for name in NAMES), measurement(*pods)]


BEFORE, AFTER = cluster(100, 100, 100, 100, 0), cluster(0, 50, 105, 400, 60)


def saved(path, manifests, output="json", encoding="utf-8"):
    path.write_text(invoke("audit", "-o", output, manifests=manifests).stdout, encoding)
    return "--since", path


@pytest.mark.parametrize(("output", "encoding"), [("json", "utf-8"), ("json", "utf-16"), ("yaml", "utf-8-sig")])
def test_before_and_after(tmp_path, output, encoding):
    since = audited(*AFTER, flags=saved(tmp_path / "before", BEFORE, output, encoding))["since"]
    assert [(each["workload"], each["trend"]) for each in since["workloads"]] == [
        (f"Pod/{name}", name) for name in ("worse", "gone", "new", "better", "same")
    ]
    assert since["totals"]["remoteMemoryBytes"] == 400 * MIB


def test_the_text_has_both_figures(tmp_path):
    text = prose("audit", *saved(tmp_path / "before", BEFORE), manifests=AFTER)
    assert "Memory on remote cells 400Mi 615Mi" in text
    assert "Pod gone remote-memory 100Mi 0 gone" in text


def test_what_was_not_measured_has_neither_gone_nor_come(tmp_path):
    elsewhere = [*AFTER[:-1], machine("other"), measurement(node="other")]
    for before, after in ((BEFORE, elsewhere), (BEFORE[:-1], AFTER)):
        since = audited(*after, flags=saved(tmp_path / "before", before))["since"]
        assert {each["trend"] for each in since["workloads"]} == {"unseen"}


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"pods": []}', "is not an audit"), ("", "is not an audit"), ('{"findings": 3, "totals": {}}', "findings")],
)
def test_another_file_is_refused(tmp_path, text, message):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(InputError, match=f"plan.json: .*{message}"):
        audited(machine(), flags=("--since", tmp_path / "plan.json"))
