import asyncio
import os
import platform

import pytest

from numafit.scheduler import heap
from tools.bench.process import resident_mib


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked to trim")
async def test_holes_between_live_blocks_do_not_stay_resident(monkeypatch):
    monkeypatch.setattr(heap, "_PERIOD", 0)
    kept = [b"x" * (65_000 + number) for number in range(2000)][::-50]
    before, trimming = resident_mib(os.getpid()), asyncio.create_task(heap.trim_heap())
    await asyncio.sleep(0.01)
    await asyncio.sleep(0.01)
    trimming.cancel()
    assert resident_mib(os.getpid()) < before - 60, len(kept)
