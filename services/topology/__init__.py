"""Ranks the network domains that a gang could take, and keeps the status of HyperNodes."""
