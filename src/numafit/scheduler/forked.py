"""Runs a function on a copy of this process's memory, while the event loop goes on."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn, TypeVar

import msgspec

from numafit.model.errors import NumafitError

log = logging.getLogger(__name__)

T = TypeVar("T")

_RESULT = 3  # the one descriptor that the child keeps beside the standard ones


async def forked(work: Callable[[], T], result: type[T]) -> T:
    """What `work` changes is lost. Cancelling ends the child."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe:
        try:
            child = os.fork() or _run(work, writing)
        except OSError as error:
            raise NumafitError(f"it cannot start a process ({error.strerror}); raise the scheduler's limits") from None
        finally:
            os.close(writing)
        try:
            reader = asyncio.StreamReader()
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), pipe
            )
            with closing(transport):
                return msgspec.json.decode(await reader.read(), type=result)
        except msgspec.DecodeError:
            raise NumafitError("its process ended early; see the scheduler's log and its memory limit") from None
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)  # noqa: ASYNC222 - it is dead already


def _run(work: Callable[[], object], writing: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        os.dup2(writing, _RESULT)
        os.closerange(_RESULT + 1, os.sysconf("SC_OPEN_MAX"))  # or it would keep the parent's sockets open
        with os.fdopen(_RESULT, "wb") as pipe:
            pipe.write(msgspec.json.encode(work()))
    except BrokenPipeError:
        pass  # the parent has stopped waiting
    except Exception:
        log.exception("a search failed")
    finally:
        os._exit(0)
