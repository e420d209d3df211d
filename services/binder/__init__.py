"""Makes every bind and eviction, and writes the status that the allocator reports."""
