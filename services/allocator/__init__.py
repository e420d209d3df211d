"""The allocator owns free room: it orders gangs, places them, and clears room for them."""
