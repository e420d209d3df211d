"""The allocator's decisions. Start at `allocator.py`."""
