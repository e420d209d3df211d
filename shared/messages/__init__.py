"""Everything that is said on the bus, one module a subject area."""
