import pytest

from numafit.formats.reports.kubelet import placement_keys, read_kubelet
from numafit.model.errors import InputError
from numafit.model.kubelet import KubeletSettings
from numafit.model.request import Policy

SETTINGS = {
    "the defaults": ({"clusterDomain": "cluster.local"}, KubeletSettings()),
    "options are text or booleans": (
        {"cpuManagerPolicyOptions": {"full-pcpus-only": "true", "align-by-socket": False}},
        KubeletSettings(full_pcpus_only=True),
    ),
    "the two reservations add up": (
        {"kubeReserved": {"cpu": "500m"}, "systemReserved": {"cpu": 1}},
        KubeletSettings(reserved=(("cpu", 1500),)),
    ),
    "a threshold in percent": ({"evictionHard": {"memory.available": "5%"}}, KubeletSettings(eviction_memory=50)),
    "a threshold that is turned off": ({"evictionHard": {"memory.available": "100%"}}, KubeletSettings()),
    "an option from the future": (
        {"cpuManagerPolicyOptions": {"prefer-cool-cores": "true", "prefer-warm-cores": "false"}},
        KubeletSettings(unknown=("prefer-cool-cores=true",)),
    ),
    "a policy from the future": (
        {"topologyManagerPolicy": "quantum"},
        KubeletSettings(policy=Policy.RESTRICTED, unknown=("topologyManagerPolicy=quantum",)),
    ),
}


@pytest.mark.parametrize(("config", "expected"), SETTINGS.values(), ids=SETTINGS)
def test_read_kubelet(config, expected):
    assert read_kubelet(config, total_memory=1000) == expected


@pytest.mark.parametrize(
    ("config", "remedy"),
    [({"cpuManagerPolicy": "Static"}, "static"), ({"reservedSystemCpus": "0"}, "reservedSystemCPUs")],
)
def test_a_misspelling_is_named(config, remedy):
    with pytest.raises(InputError, match=f"did you mean {remedy}"):
        read_kubelet(config)


def test_only_the_keys_that_decide_placement_are_kept():
    gates = {"PodLevelResourceManagers": True, "Other": True}
    config = {"port": 10250, "reservedSystemCPUs": 0, "kubeReserved": {}, "featureGates": gates}
    assert placement_keys(config) == {"reservedSystemCPUs": 0, "featureGates": {"PodLevelResourceManagers": True}}


def test_a_key_of_the_wrong_shape_is_named():
    with pytest.raises(InputError, match="featureGates"):
        placement_keys({"featureGates": ["a"]})
