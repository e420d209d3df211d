"""Makes objects show what the allocator last reported."""
