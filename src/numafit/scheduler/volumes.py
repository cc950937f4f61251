"""Late-binding volumes: tells the provisioner which node a claim is for, and waits for the volume."""

import asyncio
from collections.abc import Iterable

from numafit.kube.client import ApiError, Client, backoff
from numafit.kube.resources import CLAIMS
from numafit.model.errors import NumafitError
from numafit.model.storage import SELECTED_NODE

_PATIENCE = 600  # seconds, as in kube-scheduler


async def provision(client: Client, namespace: str, claims: Iterable[str], node: str) -> None:
    """Return once every claim is bound. Raises NumafitError if the pod should be planned again."""
    asked = dict.fromkeys(claims, False)
    pauses = backoff(longest=2.0)
    try:
        async with asyncio.timeout(_PATIENCE):
            while True:
                for name in list(asked):
                    try:
                        await _advance(client, namespace, name, node, asked)
                    except ApiError as error:
                        if not (error.transient or error.status == 409):
                            raise
                if not asked:
                    return
                await asyncio.sleep(next(pauses))
    except TimeoutError:
        waiting = ", ".join(asked)
        raise NumafitError(f"no volume for {waiting} after {_PATIENCE} s; check its provisioner") from None


async def _advance(client: Client, namespace: str, name: str, node: str, asked: dict[str, bool]) -> None:
    path = CLAIMS.path(name, namespace)
    claim = await client.get(path)
    selected = claim["metadata"].get("annotations", {}).get(SELECTED_NODE)
    if selected == node:
        asked[name] = True
        if claim["spec"].get("volumeName"):
            del asked[name]
    elif selected or claim["spec"].get("volumeName"):
        raise NumafitError(f"persistentvolumeclaim {name} was meanwhile given a volume that may not reach {node}")
    elif asked[name]:  # removing the annotation is how a provisioner asks for another node
        raise NumafitError(f"the provisioner could not create a volume for persistentvolumeclaim {name} on {node}")
    else:
        meta = {"resourceVersion": claim["metadata"]["resourceVersion"], "annotations": {SELECTED_NODE: node}}
        await client.patch(path, {"metadata": meta})
        asked[name] = True
