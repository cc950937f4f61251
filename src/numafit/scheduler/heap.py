"""Gives freed memory back to the kernel."""

import asyncio
import ctypes

_PERIOD = 5.0  # seconds


async def trim_heap() -> None:
    """Under churn the large tables are rebuilt at new addresses, and glibc would keep the holes resident."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # other C libraries have none
    while trim:
        await asyncio.sleep(_PERIOD)
        trim(ctypes.c_size_t(0))
