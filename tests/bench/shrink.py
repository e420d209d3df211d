"""How soon a fixed gang is bound once the pods of the elastic job that gave way have ended."""

from functools import partial

import click

from shared.model.names import COOLDOWN, MAX_REPLICAS, MIN_REPLICAS
from tests.bench.rig import report
from tests.bench.rig.runs import fresh_run
from tests.bench.rig.workloads import GANG_SIZE, plain_gang
from tests.support.objects import gpu_nodes, job, pod, script

ALIVE = "spec.nodeName!=,status.phase!=Failed,status.phase!=Succeeded"


def elastic_job(most):
    bounds = {MIN_REPLICAS: "1", MAX_REPLICAS: str(most), COOLDOWN: "0s"}
    worker = pod("elastic", 8, annotations=script(stop=1))
    return job("elastic", 1, worker, indexed=True, annotations=bounds)


def remove(client, gang):
    for name in gang.names:
        client.delete("pods", name, grace=0)
    client.delete("podgroups.scheduling.volcano.sh", gang.group["metadata"]["name"])


async def time_hand_over(contender, gang, api):
    async with api.binds() as binds, api.sightings(ALIVE, "DELETED") as endings:
        await contender.submit(api, gang)
        bound = await binds.last_of(gang.names)
    assert endings.times, "the gang was bound, though no pod gave way"
    return (bound - max(endings.times.values())) * 1000


@click.command(help=__doc__)
@report.count_option("--nodes", 100, least=GANG_SIZE + 1)
@report.count_option("--rounds", 5)
def main(nodes, rounds):
    times = []
    with fresh_run("muster", gpu_nodes(nodes), controllers=True) as run:
        client = run.plane.client
        run.plane.kubelet.start()
        remove(client, plain_gang("warm-up"))
        client.create(elastic_job(nodes))
        for number in range(rounds):
            client.wait_for("jobs", "elastic", lambda it: it["status"]["ready"] == nodes)
            run.meters.settle()
            gang = plain_gang(f"fixed-{number}", 8)
            times.append(run.drive(partial(time_hand_over, run.contender, gang)))
            run.meters.settle()
            remove(client, gang)

    title = f"A gang takes {GANG_SIZE} of {nodes:,} nodes from an elastic Job that has them all"
    report.show_figures(title, "ms, last ending to last bind", {"muster": times})
    report.show_target("The slowest, in seconds", max(times) / 1000, most=2)


if __name__ == "__main__":
    main()
