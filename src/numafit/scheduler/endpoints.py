"""Points the extender's Service at the leader. Readiness cannot: the standby is ready too, and serves the webhook."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from ipaddress import ip_address

from numafit.kube.client import Client
from numafit.kube.resources import ENDPOINT_SLICES
from numafit.model.errors import InputError, NumafitError

log = logging.getLogger(__name__)

_CHECK_PERIOD = 5.0  # seconds; an upgrade of the chart, or a late write of the last leader, may have changed it
_STANDBY_PERIOD = 0.2


async def advertise(
    client: Client, namespace: str, name: str, addresses: Sequence[str], leading: Callable[[], bool]
) -> None:
    """While `leading()`, keep this pod as the only endpoint of the EndpointSlice. Runs until cancelled."""
    while True:
        if not leading():
            await asyncio.sleep(_STANDBY_PERIOD)
            continue
        try:
            await _claim(client, ENDPOINT_SLICES.path(name, namespace), addresses)
        except NumafitError as error:
            log.warning("cannot advertise the extender", extra={"slice": f"{namespace}/{name}", "error": str(error)})
        await asyncio.sleep(_CHECK_PERIOD)


async def _claim(client: Client, path: str, addresses: Sequence[str]) -> None:
    stored = await client.get(path)
    usable = [each for each in addresses if f"IPv{ip_address(each).version}" == stored["addressType"]]
    if not usable:
        raise InputError(f"this pod has no {stored['addressType']} address; change the chart's extender.ipFamily")
    endpoints = [{"addresses": usable[:1], "conditions": {"ready": True}}]
    if stored.get("endpoints") != endpoints:
        await client.patch(path, {"endpoints": endpoints})
