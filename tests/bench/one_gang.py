"""One gang's time to its binds beside running pods, and what an idle Muster costs."""

import asyncio
import time
from functools import partial

import click

from services.sandbox.waiting import wait_for
from tests.bench.rig import report
from tests.bench.rig.runs import fresh_run
from tests.bench.rig.workloads import GANG_SIZE, plain_gang
from tests.support.objects import gpu_nodes

PAUSE_BETWEEN_GANGS = 0.3


def fill(run, pods):
    """Have the contender bind pods, and the kubelet start them and then leave the cores alone."""
    run.burst([plain_gang(f"running-{number}") for number in range(pods // GANG_SIZE)])
    run.plane.kubelet.start()
    run.meters.settle()
    starting = partial(run.plane.client.list, "pods", fields="status.phase!=Running")
    wait_for(lambda: not starting(), "the pods to run")
    run.plane.kubelet.kill()


async def time_gangs(contender, count, api):
    milliseconds = []
    async with api.binds() as binds:
        for number in range(count):
            gang = plain_gang(f"timed-{number}")
            created = await contender.submit(api, gang)
            milliseconds.append((await binds.last_of(gang.names) - created) * 1000)
            await asyncio.sleep(PAUSE_BETWEEN_GANGS)
    return milliseconds


def measure_idling(run, seconds):
    run.meters.settle()
    with run.meters.measuring() as usage:
        time.sleep(seconds)
    return usage


@click.command(help=__doc__)
@report.count_option("--nodes", 1000)
@report.count_option("--pods", 2000, least=GANG_SIZE)
@report.count_option("--gangs", 40)
@report.count_option("--idle-seconds", 30)
@report.contenders_option
def main(nodes, pods, gangs, idle_seconds, contenders):
    if pods // GANG_SIZE + gangs >= nodes:
        raise click.UsageError(f"{pods} pods and {gangs} gangs need more than {nodes} nodes.")
    times, idle = {}, None
    for name in contenders:
        with fresh_run(name, gpu_nodes(nodes)) as run:
            fill(run, pods)
            times[name] = run.drive(partial(time_gangs, run.contender, gangs))
            if name == "muster":
                idle = measure_idling(run, idle_seconds)

    title = f"A gang of {GANG_SIZE} beside {pods:,} running pods, on {nodes:,} nodes"
    report.show_figures(title, "ms, last create to last bind", times)
    report.show_ratio(times, "muster", "ceiling", most=2.5)
    if idle:
        report.show_usage(f"\nmuster, idle for {idle_seconds} s", idle)
        report.show_target("Idle writes", idle.writes.total(), most=0)


if __name__ == "__main__":
    main()
