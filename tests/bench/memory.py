"""50,000 short jobs through every service, whose memory must not grow after the warm-up.

The API server, NATS and history's database are real. To be quick, the load plays the kubelet and
Kubernetes' controllers: it ends each job as soon as its pods are bound, and deletes it.
"""

import asyncio
import os
import time
from statistics import median

import click
import psutil
import uvloop

from services.cli.run import JOBS, SERVICES
from services.sandbox.control_plane import ControlPlane
from services.sandbox.servers import NatsServer
from services.sandbox.waiting import wait_for
from shared.resources import all_crds
from tests.bench.rig import report, short_jobs
from tests.bench.rig.api import Api
from tests.support.muster import Muster
from tests.support.objects import TOPOLOGY_SETTINGS

SETTINGS = TOPOLOGY_SETTINGS | {"volcanoJobs": {"enabled": True}}
CLIENTS = 96
SAMPLES = 50
WARM_UP = 15  # of the samples; caches of a fixed size fill meanwhile
COMPARED = 5  # samples at each end, of which the median counts
MOST_GROWTH_MIB = 2.0  # 60 bytes for each job after the warm-up, at full size


def after_warm_up_and_at_end(samples):
    return median(samples[WARM_UP - COMPARED : WARM_UP]), median(samples[-COMPARED:])


def growing(memory):
    """Name the services that have grown. `memory` has the samples of each, in MiB."""
    ends = {name: after_warm_up_and_at_end(samples) for name, samples in memory.items()}
    return [name for name, (first, last) in ends.items() if last - first > MOST_GROWTH_MIB]


def heap_mib(process):
    """Mapped files are left out: the kernel drops their pages at will, which would hide a leak."""
    info = process.memory_info()
    return (info.rss - info.shared) / 2**20


async def run_jobs(kubeconfig, count, processes):
    """Return each process's anonymous resident memory, in MiB, after each fiftieth of the jobs."""
    memory = {name: [] for name in processes}
    numbers, done, began = iter(range(count)), 0, time.monotonic()

    async def client(api, binds):
        nonlocal done
        for number in numbers:
            await short_jobs.run(api, binds, number)
            done += 1
            if done * SAMPLES // count > (done - 1) * SAMPLES // count:
                for name, process in processes.items():
                    memory[name].append(heap_mib(process))
                now = " ".join(f"{samples[-1]:.1f}" for samples in memory.values())
                click.echo(f"{done:,} jobs in {time.monotonic() - began:.0f} s: {now}")

    click.echo(f"MiB of {', '.join(processes)}")
    async with Api.connect(kubeconfig) as api, api.binds() as binds:
        await asyncio.gather(*(client(api, binds) for _ in range(CLIENTS)))
    return memory


def gangs_in_history(console):
    reply = console.get("/api/v1/usage?since=0")
    return sum(row["gangs"] for row in reply.json().get("rows", ())) if reply.status == 200 else 0


def measure(count):
    os.environ["GOGC"] = "400"  # The API server would spend much of its time collecting garbage.
    flags = ["--enable-priority-and-fairness=false"]
    with ControlPlane(all_crds(), controllers=False, kubelet=False, apiserver_flags=flags) as plane:
        plane.client.create_all(short_jobs.cluster())
        nats = NatsServer(plane.directory)
        services = {
            name: Muster(
                plane.kubeconfig, plane.directory, [name], nats=nats.url, settings=SETTINGS
            )
            for name in (*SERVICES, JOBS)
        }
        servers = [nats, *services.values()]
        try:
            for each in servers:
                each.start(wait=each is nats)
            for each in servers:
                each.wait_ready()
            processes = {name: psutil.Process(each.pid) for name, each in services.items()}
            memory = uvloop.run(run_jobs(plane.kubeconfig, count, processes))
            ended = [each.name for each in servers if not each.running]
            assert not ended, f"these have ended: {ended}"
            # History would hardly grow if it recorded nothing.
            least = count * 0.99
            wait_for(lambda: gangs_in_history(services["console"]) >= least, "history's record")
            recorded = gangs_in_history(services["console"])
            click.echo(f"History has {recorded:,} gangs")
            assert recorded <= count * 1.01, "history has more gangs than there were jobs"
            return memory
        finally:
            for each in servers:
                each.kill()


@click.command(help=__doc__)
@report.count_option("--jobs", 50_000, least=SAMPLES)
def main(jobs):
    memory = measure(jobs)
    title = f"Anonymous resident memory over {jobs:,} jobs, MiB"
    warm = f"After {jobs * WARM_UP // SAMPLES:,}"
    table = report.titled_table(title, "Service", warm, "At the end", "Growth")
    for name, samples in memory.items():
        first, last = after_warm_up_and_at_end(samples)
        table.add_row(name, f"{first:.1f}", f"{last:.1f}", f"{last - first:+.1f}")
    report.console.print(table)
    if grown := growing(memory):
        raise click.ClickException(f"grew by more than {MOST_GROWTH_MIB} MiB: {', '.join(grown)}")


if __name__ == "__main__":
    main()
