"""The burst at Kubernetes' limit of nodes, with pods as large and varied as real ones."""

import click

from tests.bench.burst import compare_bursts
from tests.bench.rig import report
from tests.bench.rig.workloads import GANG_SIZE, realistic_gang


@click.command(help=__doc__)
@report.count_option("--nodes", 5000)
@report.count_option("--pods", 4000, least=GANG_SIZE)
@report.count_option("--rounds", 3)
@report.contenders_option
def main(**size):
    compare_bursts(realistic_gang, **size)


if __name__ == "__main__":
    main()
