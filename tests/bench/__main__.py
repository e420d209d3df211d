"""Runs the benchmarks one after another, each in a process of its own."""

import ast
import subprocess
import sys
from pathlib import Path

import click
from rich.console import Console


def _benchmarks():
    """The modules here that have a `main`, each with the first line of its docstring."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        module = ast.parse(path.read_bytes())
        if any(getattr(statement, "name", "") == "main" for statement in module.body):
            found[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


BENCHMARKS = _benchmarks()


@click.command(epilog="\b\n" + "\n".join(f"{name}: {what}" for name, what in BENCHMARKS.items()))
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS), metavar="[NAME]...")
def main(names):
    """Run all the benchmarks, or those named, at their full size.

    For other sizes, see `python -m tests.bench.NAME --help`.
    """
    failed = []
    for name in names or BENCHMARKS:
        Console().rule(name)
        if subprocess.run([sys.executable, "-m", f"tests.bench.{name}"]).returncode:
            failed.append(name)
    if failed:
        raise click.ClickException(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
