"""Answers to questions about the books. Each runs in a copy of the allocator."""
