"""A bounded queue of writes to the API server, in which a newer write replaces an older one with the same key."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable

from numafit.kube.client import ApiError, backoff

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[object]]

CAPACITY = 50_000
_WRITERS = 16
_TRIES = 6  # of a write that the server answers with an error; an outage is waited out
_TRICKLE = 0.05  # seconds between writes while giving way


class WriteQueue:
    """While `gives_way()` is true, writes only trickle out, unless the queue is filling up."""

    def __init__(self, gives_way: Callable[[], bool] = bool) -> None:
        self._gives_way = gives_way
        self._queue: OrderedDict[Hashable, Write] = OrderedDict()
        self._writers: set[asyncio.Task[None]] = set()
        self.dropped = 0

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def busy(self) -> bool:
        return bool(self._writers)

    def put(self, key: Hashable, write: Write) -> None:
        if len(self._queue) >= CAPACITY and key not in self._queue:
            self.dropped += 1
            return
        self._queue[key] = write
        self._staff()

    def withdraw(self, key: Hashable) -> None:
        self._queue.pop(key, None)

    async def drain(self) -> None:
        while self._writers:
            await asyncio.wait(self._writers)

    def abandon(self) -> None:
        self._queue.clear()
        for writer in self._writers:
            writer.cancel()

    def _holding_back(self) -> bool:
        return self._gives_way() and len(self._queue) < CAPACITY // 4

    def _staff(self) -> None:
        if self._queue and len(self._writers) < (1 if self._holding_back() else _WRITERS):
            writer = asyncio.create_task(self._write_all())
            self._writers.add(writer)
            writer.add_done_callback(self._writers.discard)

    async def _write_all(self) -> None:
        while self._queue:
            if self._holding_back():
                if len(self._writers) > 1:
                    break
                await asyncio.sleep(_TRICKLE)
            if self._queue:
                key, write = self._queue.popitem(last=False)
                self._staff()
                await self._deliver(key, write)
        # Leave now: the done callback comes a turn later, and a write put in between would find nobody.
        self._writers.discard(asyncio.current_task())

    async def _deliver(self, key: Hashable, write: Write) -> None:
        tries, pauses = 0, backoff()
        while key not in self._queue:
            try:
                await write()
                return
            except ApiError as error:
                if error.status == 404:
                    return
                tries += error.status != 0
                if tries == _TRIES or not (error.transient or error.status == 409):
                    self.dropped += 1
                    log.warning("gave up on a write", extra={"write": key, "error": str(error)})
                    return
            await asyncio.sleep(next(pauses))
