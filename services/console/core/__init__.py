"""What the console works out by itself; the rest it asks of the allocator."""
