"""Muster's burst on a three-tier tree, with hard topology limits and without."""

import click

from services.sandbox.nodes import hyper_node, hyper_nodes
from tests.bench.rig import report
from tests.bench.rig.runs import fresh_run
from tests.bench.rig.workloads import GANG_SIZE, plain_gang
from tests.support.objects import RACK_LABEL, SPINE_LABEL, gpu_nodes

GPUS_PER_POD = 2  # So that no gang fits one node.
LABEL_OF_TIER = {1: RACK_LABEL, 2: SPINE_LABEL}
SPINES_PER_CORE = 4


def three_tiers(nodes):
    domains = hyper_nodes(nodes)
    spines = [each["metadata"]["name"] for each in domains if each["spec"]["tier"] == 2]
    for first in range(0, len(spines), SPINES_PER_CORE):
        members = [{"exactMatch": {"name": name}} for name in spines[first:][:SPINES_PER_CORE]]
        domains.append(hyper_node(f"core-{first // SPINES_PER_CORE}", 3, "core", members))
    return domains


def limited_gang(number):
    limit = {"mode": "hard", "highestTierAllowed": 1 + number % 2}
    return plain_gang(f"gang-{number}", GPUS_PER_POD, networkTopology=limit)


def check_limits(gangs, placement, nodes):
    labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}
    for gang in gangs:
        if limit := gang.group["spec"].get("networkTopology"):
            label = LABEL_OF_TIER[limit["highestTierAllowed"]]
            domains = {labels[placement[name]][label] for name in gang.names}
            assert len(domains) == 1, f"{gang.names} lie in {domains}"


@click.command(help=__doc__)
@report.count_option("--nodes", 1000)
@report.count_option("--pods", 2000, least=GANG_SIZE)
@report.count_option("--rounds", 3)
def main(nodes, pods, rounds):
    if pods * GPUS_PER_POD > nodes * 6:
        raise click.UsageError(f"{pods} pods need more than {nodes} nodes.")
    cluster = gpu_nodes(nodes, nodes_per_rack=8, racks_per_spine=8)
    numbers = range(pods // GANG_SIZE)
    bursts = {
        "no limits": [plain_gang(f"gang-{number}", GPUS_PER_POD) for number in numbers],
        "hard limits": [limited_gang(number) for number in numbers],
    }
    rates = {name: [] for name in bursts}
    for number in range(1, rounds + 1):
        for name, gangs in bursts.items():
            with fresh_run("muster", cluster, three_tiers(cluster)) as run:
                rate, usage, placement = run.measured_burst(gangs)
            check_limits(gangs, placement, cluster)
            rates[name].append(rate)
            report.console.print(f"Round {number}, {name}: {rate:.0f} pods/s")

    report.show_usage("With hard limits, from the first create until all is quiet", usage)
    title = f"{pods:,} pods in gangs of {GANG_SIZE}, on {nodes:,} nodes under three tiers"
    report.show_figures(title, "Pods/s, first create to last bind", rates)
    report.show_ratio(rates, "hard limits", "no limits", least=0.9)


if __name__ == "__main__":
    main()
