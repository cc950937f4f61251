import asyncio
import uuid
from contextlib import asynccontextmanager

import pytest

from numafit.kube import client as client_module
from numafit.kube.client import connect
from numafit.kube.resources import PODS, Resource
from numafit.kube.watch import Watch
from tests.support.controlplane import schemaless_crd, wait_for
from tests.support.manifests import pod

MAPS = Resource("v1", "ConfigMap", "configmaps")


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


class Maps:
    """This test's own ConfigMaps."""

    def __init__(self, api):
        self.api, self.tag = api, uuid.uuid4().hex[:8]

    def manifest(self, name):
        meta = {"name": f"{self.tag}.{name}", "labels": {"test": self.tag}}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta}

    def create(self, *names):
        for name in names:
            self.api.create(self.manifest(name))

    def delete(self, name):
        self.api.delete(self.manifest(name))


@pytest.fixture
def maps(plane):
    return Maps(plane.api)


@asynccontextmanager
async def watching(proxy, resource=MAPS, maps=None, **options):
    """Yield the watch, and what it has said so far: "+name" for a change and "-name" for a deletion."""
    seen = []

    def note(sign, item):
        name = item["metadata"]["name"].rpartition(".")[2]
        if name == "poison":
            raise KeyError(name)
        seen.append(sign + name)

    async with connect(proxy.kubeconfig()) as client:
        params = {"labelSelector": f"test={maps.tag}"} if maps else None
        watch = Watch(client, resource, lambda o: note("+", o), lambda o: note("-", o), params=params, **options)
        task = asyncio.create_task(watch.run())
        try:
            yield watch, seen
        finally:
            task.cancel()
            await asyncio.wait([task])


def listings(proxy):
    return sum("limit=" in line and "continue=" not in line for line in proxy.requests)


async def test_is_synced_only_after_the_last_page(proxy, maps, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    maps.create("a", "b", "c")
    second_page = proxy.inject("hold", "continue=")
    async with watching(proxy, maps=maps) as (watch, seen):
        await until(second_page.hit.is_set)
        assert not watch.synced.is_set()
        second_page.release.set()
        await watch.synced.wait()
        assert seen == ["+a", "+b", "+c"]


async def test_an_expired_page_token_starts_the_listing_again(proxy, maps, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    maps.create("a", "b", "c")
    proxy.inject("refuse", "continue=", code=410)
    async with watching(proxy, maps=maps) as (watch, seen):
        await watch.synced.wait()
        assert (seen, listings(proxy)) == (["+a", "+b", "+c"], 2)


ENDINGS = {
    "closed by the server": ("close", None, 1),
    "cut in the middle of an event": ("cut", None, 1),
    "silent": ("silent", None, 1),
    "closed, then throttled": ("close", 429, 1),
    "closed, then unavailable": ("close", 503, 1),
    "expired by an event": ("expire", None, 2),
    "expired by the HTTP status": ("close", 410, 2),
}


@pytest.mark.parametrize(("ending", "refusal", "expected_listings"), ENDINGS.values(), ids=list(ENDINGS))
async def test_no_change_is_lost_or_repeated_when_a_stream_ends(proxy, maps, ending, refusal, expected_listings):
    maps.create("gone", "kept", "recreated")
    async with watching(proxy, maps=maps, period=2 if ending == "silent" else 120) as (watch, seen):
        while not proxy.injected[ending]:
            await until(proxy.watching)
            if refusal:
                proxy.inject("refuse", "watch=", code=refusal)
            proxy.break_watches(ending)
        maps.delete("gone")
        maps.delete("recreated")
        maps.create("recreated", "new")
        await until(lambda: len(seen) >= 7)
        assert sorted(seen[3:]) == ["+new", "+recreated", "-gone", "-recreated"]
        assert [entry for entry in seen if "recreated" in entry] == ["+recreated", "-recreated", "+recreated"]
        assert listings(proxy) == expected_listings
        assert watch.connected


async def test_a_bookmark_moves_the_point_of_resuming(proxy, maps):
    def versions():
        return {line.split("resourceVersion=")[1].split("&")[0] for line in proxy.requests if "watch=" in line}

    async with watching(proxy, maps=maps, period=7) as (watch, seen):
        await watch.synced.wait()
        Maps(maps.api).create("unrelated")
        await until(lambda: len(versions()) > 1)
        assert (seen, listings(proxy)) == ([], 1)


async def test_relist_catches_up_past_a_silent_stream(proxy, maps):
    async with watching(proxy, maps=maps) as (watch, seen):
        await until(proxy.watching)
        proxy.break_watches("silent")
        maps.create("a")
        await watch.relist()
        assert seen == ["+a"]


async def test_an_object_that_breaks_the_handler_does_not_stop_the_others(proxy, maps):
    maps.create("poison", "sound")
    async with watching(proxy, maps=maps) as (watch, seen):
        await watch.synced.wait()
        assert seen == ["+sound"]


async def test_an_optional_kind_may_appear_in_an_older_version_and_vanish(plane, proxy):
    versions = [Resource(f"example.com/{version}", "Widget", "widgets") for version in ("v2", "v1")]
    definition = schemaless_crd("example.com/v1", "Widget", "widgets")
    async with watching(proxy, versions, optional=True) as (watch, seen):
        await watch.synced.wait()
        assert not watch.served
        plane.install_crds(definition)
        plane.api.create({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}})
        await until(lambda: seen)
        assert (watch.served, watch.resource) == (True, versions[1])
        plane.api.delete(definition)
        await until(lambda: not watch.served)
        assert seen == ["+a", "-a"]


async def test_a_required_kind_that_is_forbidden_is_never_synced(proxy):
    proxy.inject("refuse", times=1000, code=403)
    async with watching(proxy) as (watch, _):
        await until(lambda: listings(proxy) > 1)
        assert not watch.synced.is_set()


async def test_pods_come_whole_but_for_their_managed_fields(proxy, plane):
    def create(name):
        meta = {"generateName": name, "labels": {"test": tag}, "annotations": {"a": "b"}}
        meta["ownerReferences"] = [{"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1"}]
        stored = plane.api.create(pod() | {"metadata": meta})
        del stored["metadata"]["managedFields"]
        return stored

    tag, seen = uuid.uuid4().hex[:8], []
    listed = create("listed-")
    async with connect(proxy.kubeconfig()) as client:
        watch = Watch(client, PODS, seen.append, seen.append, params={"labelSelector": f"test={tag}"})
        task = asyncio.create_task(watch.run())
        while not proxy.injected["expire"]:
            await until(proxy.watching)
            proxy.break_watches("expire")
        await until(lambda: listings(proxy) == 2 and watch.connected)
        watched = create("watched-")
        await until(lambda: len(seen) == 2)
        task.cancel()
    assert seen == [listed, watched]
