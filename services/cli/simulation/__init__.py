"""Runs the services' own cores on a virtual clock, over a trace or a snapshot."""
