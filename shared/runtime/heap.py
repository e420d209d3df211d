"""Gives the C heap's free pages back to the system.

Each read of a TLS connection allocates 256 KiB and then shrinks it. That fragments glibc's heap,
which by itself returns only its top, so a busy process would seem to leak.
"""

import asyncio
import ctypes

TRIM_SECONDS = 10.0

_LIBC = ctypes.CDLL(None)


def trim() -> None:
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):  # only glibc has it
        malloc_trim(0)


async def keep_trimming() -> None:
    while True:
        await asyncio.sleep(TRIM_SECONDS)
        trim()
