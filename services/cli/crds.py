"""`muster crds`."""

import click
import yaml

from shared.resources import all_crds


@click.command("crds")
def command() -> None:
    """Print the CRDs, ready for `kubectl create -f -`."""
    click.echo(yaml.safe_dump_all(all_crds(), sort_keys=False), nl=False)
