import asyncio

import pytest

from numafit.kube.client import ApiError
from numafit.scheduler import write_queue
from numafit.scheduler.write_queue import WriteQueue


def write(sent, name, *statuses):
    """Fails with each status in turn, and then succeeds."""
    failures = list(statuses)

    async def send():
        if failures:
            raise ApiError(failures.pop(0), "", "refused")
        sent.append(name)

    return send


async def test_a_newer_write_replaces_an_older_one_and_a_full_queue_drops_the_rest(monkeypatch):
    monkeypatch.setattr(write_queue, "CAPACITY", 2)
    writes, sent = WriteQueue(), []
    for key, name in (("a", "old"), ("b", "b"), ("c", "c"), ("a", "new")):
        writes.put(key, write(sent, name))
    await writes.drain()
    assert (sent, writes.dropped) == (["new", "b"], 1)


async def test_gives_way_without_stopping_and_then_catches_up():
    busy, sent, first = [True], [], asyncio.Event()
    writes = WriteQueue(lambda: busy[0])

    async def signal():
        first.set()

    writes.put("first", signal)
    for number in range(1000):
        writes.put(number, write(sent, number))
    await first.wait()
    assert sent == []
    busy[0] = False
    await writes.drain()
    assert sorted(sent) == list(range(1000))


FAILURES = {
    "an outage of any length": ([0] * 50, ["a"], 0),
    "a conflict": ([409, 503], ["a"], 0),
    "a lasting error": ([500] * 50, [], 1),
    "forbidden": ([403], [], 1),
    "the object is gone": ([404], [], 0),
}


@pytest.mark.parametrize(("statuses", "delivered", "dropped"), FAILURES.values(), ids=list(FAILURES))
async def test_retries(monkeypatch, statuses, delivered, dropped):
    monkeypatch.setattr(write_queue, "backoff", lambda: iter([0] * 100))
    writes, sent = WriteQueue(), []
    writes.put("a", write(sent, "a", *statuses))
    await writes.drain()
    assert (sent, writes.dropped) == (delivered, dropped)
