import yaml

from tests.support.commands import data, prose
from tests.support.manifests import GPU
from tests.support.sharing import gpu_nodes, sharing, team, work


def crowded(tmp_path):
    """Queue a holds the whole node, and nothing reclaims."""
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(sharing("proportion", actions="allocate")))
    manifests = [
        *gpu_nodes(1),
        team("a"),
        team("b", weight=3, capability=7),
        *work("a", 8, nodeName="n0"),
        *work("b", 7),
    ]
    return ("--config", str(config)), manifests


def test_queues_shows_use_share_limit_and_waiting_jobs(tmp_path):
    flags, manifests = crowded(tmp_path)
    first, second = data("queues", *flags, manifests=manifests)["queues"]
    assert (first["used"][GPU], first["share"][GPU], first["waiting"]) == ("8", "2", [])
    assert (second["share"][GPU], second["limit"], len(second["waiting"])) == ("6", {GPU: "7"}, 7)


def test_explain_says_who_is_ahead_and_who_is_over_their_share(tmp_path):
    flags, manifests = crowded(tmp_path)
    text = prose("explain", "b-2", *flags, manifests=manifests)
    assert "In queue b: these get their turn first: default/b-0, default/b-1" in text
    assert f"Over its share: queue a uses 8 {GPU}, and its share is 2; the configuration does not reclaim" in text
