"""Points the extender's Service at the leader. Readiness cannot: the standby is ready too, and serves the webhook."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import ip_address

from numafit.kube.client import Client, Object
from numafit.kube.resources import ENDPOINT_SLICES
from numafit.model.errors import InputError, NumafitError

log = logging.getLogger(__name__)

_CHECK_PERIOD = 5.0  # seconds; an upgrade of the chart, or a late write of the last leader, may have changed it
_STANDBY_PERIOD = 0.2
_PATIENCE = 3.0


class Endpoints:
    def __init__(self, client: Client, namespace: str, name: str, addresses: Sequence[str]) -> None:
        self._client, self._path, self._addresses = client, ENDPOINT_SLICES.path(name, namespace), addresses

    async def advertise(self, leading: Callable[[], bool]) -> None:
        """While `leading()`, keep this pod as the only endpoint. Runs until cancelled."""
        while True:
            if leading():
                await self._try(self._claim())
                await asyncio.sleep(_CHECK_PERIOD)
            else:
                await asyncio.sleep(_STANDBY_PERIOD)

    async def withdraw(self) -> None:
        """An empty Service refuses at once. A dead address would hold up kube-scheduler until its timeout."""
        await self._try(self._clear())

    async def _claim(self) -> None:
        stored = await self._client.get(self._path)
        if stored.get("endpoints") != (ours := self._ours(stored)):
            await self._client.patch(self._path, {"endpoints": ours})

    async def _clear(self) -> None:
        stored = await self._client.get(self._path)
        if stored.get("endpoints") == self._ours(stored):
            version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            await self._client.patch(self._path, {"metadata": version, "endpoints": []})

    def _ours(self, stored: Object) -> list[Object]:
        for address in self._addresses:
            if f"IPv{ip_address(address).version}" == stored["addressType"]:
                return [{"addresses": [address], "conditions": {"ready": True}}]
        raise InputError(f"this pod has no {stored['addressType']} address; change the chart's extender.ipFamily")

    async def _try(self, change: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                await change
        except (NumafitError, TimeoutError) as error:
            log.warning("cannot update the extender's EndpointSlice", extra={"error": str(error) or "timed out"})
