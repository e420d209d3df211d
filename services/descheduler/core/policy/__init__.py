"""Policies: profiles of plugins, and the cycle that runs them."""
