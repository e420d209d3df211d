"""The error that a person can act on."""


class MusterError(Exception):
    """Shown as one line that names the cause, never as a traceback."""
