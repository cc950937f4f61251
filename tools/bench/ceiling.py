"""A Python client that decides nothing and only posts Bindings: no scheduler in Python can be faster."""

import asyncio
import itertools
import sys

import uvloop

from tools.bench.session import connect, listing, post_all


def binding(meta, node):
    body = {"name": meta["name"], "uid": meta["uid"], "annotations": {"example.com/plan": '{"main":"0-3"}'}}
    path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}/binding"
    return path, {"metadata": body, "target": {"kind": "Node", "name": node}}


async def main(kubeconfig):
    async with connect(kubeconfig) as api:
        nodes = itertools.cycle(node["metadata"]["name"] for node in (await listing(api, "/api/v1/nodes"))["items"])
        pods = (await listing(api, "/api/v1/pods", fieldSelector="spec.nodeName="))["items"]
        await post_all(api, (binding(pod["metadata"], next(nodes)) for pod in pods), workers=32)
        await asyncio.Event().wait()  # stay, to be measured


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
