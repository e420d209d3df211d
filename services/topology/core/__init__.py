"""The topology service's decisions."""
