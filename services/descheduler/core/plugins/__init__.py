"""One plugin a module. A policy can name any plugin that a module here defines."""
