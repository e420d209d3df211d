"""Freed memory goes back to the system."""

import psutil

from shared.runtime.heap import trim

BLOCK = 64 * 1024  # too small for glibc to map by itself
BLOCKS = 1000


def test_free_pages_between_live_blocks_are_given_back():
    blocks = [bytes([number % 256]) * BLOCK for number in range(BLOCKS)]
    del blocks[::2]
    before = psutil.Process().memory_info().rss
    trim()
    assert before - psutil.Process().memory_info().rss > BLOCK * BLOCKS / 4
