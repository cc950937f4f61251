"""A live cluster in which kube-controller-manager makes and frees claims."""

import signal
from contextlib import contextmanager

from tests.support import dra
from tests.support.live import Live


class LiveWithClaims(Live):
    def __init__(self, plane, kubeconfig, controller):
        super().__init__(plane, kubeconfig)
        self._controller = controller
        self.create(*dra.CLASSES)

    @contextmanager
    def controller_paused(self):
        self._controller.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._controller.send_signal(signal.SIGCONT)

    def close(self):
        super().close()
        self.api.delete_all(dra.API, "ResourceClaim")
        self.wait_for(lambda: not self.api.list(dra.API, "ResourceClaim"), "the claims to go")


def claim_of(live, stored):
    entry = (stored["status"].get("resourceClaimStatuses") or stored["spec"]["resourceClaims"])[0]
    return live.api.get(dra.claim(entry["resourceClaimName"]))


def devices_of(live, stored):
    return [each["device"] for each in claim_of(live, stored)["status"]["allocation"]["devices"]["results"]]
