"""`numafit release --local`: restores one node from its records, with no API server."""

import asyncio
import time

from numafit.agent.controller import Controller
from numafit.agent.options import Paths
from numafit.agent.state import FolderInUse, Store
from numafit.model.errors import InputError

_POLL_SECONDS = 0.2


async def release_here(paths: Paths, resume: bool, patience: float) -> str:
    """Why the node is not restored yet, or "" if it is. A running agent does the work itself."""
    store = Store(paths.state)
    if not store.file.exists():
        raise InputError(f"{paths.state} has no records of an agent; pass the agent's --state-dir")
    store.mark_released(not resume)
    if resume:
        return ""
    deadline = time.monotonic() + patience
    while True:
        try:
            with store.lock():
                return await _restore(Controller(store.read().node, paths, store), deadline)
        except FolderInUse:
            if not (left := store.read().unrestored):
                return ""
            if time.monotonic() >= deadline:
                return f"the running agent has not restored {left} cgroups yet; see its log"
        await asyncio.sleep(_POLL_SECONDS)


async def _restore(controller: Controller, deadline: float) -> str:
    await controller.step(pods_known=False)
    runtime = asyncio.create_task(controller.plugin.run(controller.paths.nri_socket))
    try:
        while controller.state.unrestored and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            await controller.step(pods_known=False)
    finally:
        runtime.cancel()
    return controller.halted() if controller.state.unrestored else ""
