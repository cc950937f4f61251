"""A strict pod under NRI's default validator, which containerd 1 lacks."""

import pytest

from tests.support.live import STRICT
from tests.support.site import AGENT, NAMESPACE, container_id, cpus_of, evidence, sleeper

pytestmark = [pytest.mark.e2e, pytest.mark.parametrize("site", ["containerd-2"], indirect=True)]


def test_its_container_waits_for_an_agent_that_is_away(site):
    def select_nodes(labels):
        daemons = site.api.path("apps/v1", "DaemonSet", "numafit-agent", NAMESPACE)
        site.api.patch(daemons, {"spec": {"template": {"spec": {"nodeSelector": labels}}}})

    def waiting():
        state = site.pod("strict")["status"]["containerStatuses"][0]["state"].get("waiting", {})
        return state.get("reason") == "CreateContainerError" and state["message"]

    site.start_both()
    site.wait_for(lambda: site.enforcement() == "nri", "the agent to report NRI")
    [pod] = site.run(sleeper("strict", 2, annotations=STRICT))
    pinned = site.settles(pod, cpus=cpus_of(pod), quota="max")

    select_nodes({"absent": "true"})
    site.wait_for(lambda: not site.pods(labelSelector=AGENT), "the agent to go")
    assert site.limits(pod)[0] == pinned
    site.guest.exec("ctr", "--namespace", "k8s.io", "tasks", "kill", container_id(pod))
    message = site.wait_for(waiting, "the runtime to refuse the container")
    assert "numafit" in message

    select_nodes({"absent": None})
    assert site.born_with(site.restarted(pod)) == (pinned.cpus, pinned.mems)
    evidence(f"containerd {site.guest.containerd_version()} while the agent is away", message)
