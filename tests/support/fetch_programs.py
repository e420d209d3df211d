"""Fetches every program that the tests run."""

import sys

from services.sandbox.programs import PROGRAMS, program
from shared.errors import MusterError

if __name__ == "__main__":
    for name in PROGRAMS:
        try:
            program(name)
        except MusterError as error:  # Only the tests that need this one will fail.
            print(f"Warning: {error}", file=sys.stderr)
