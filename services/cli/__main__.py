"""Lets `python -m services.cli` stand for `muster`."""

from services.cli.main import main

main(prog_name="muster")
