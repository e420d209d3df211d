"""What the services have in common: records, messages, plumbing and placement arithmetic."""
