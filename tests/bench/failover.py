"""Each standby's time to take over, after its leader is stopped, killed or paused.

A paused leader stands for one that died on another machine, where nobody can see it end.
"""

import asyncio
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from importlib import import_module

import click

from services.cli.run import SERVICES
from services.sandbox.control_plane import ControlPlane
from services.sandbox.muster import Muster
from services.sandbox.servers import NatsServer
from shared.bus import Bus, BusError
from shared.messages.health import HealthRequest, health_of
from shared.resources import all_crds
from tests.bench.rig import report
from tests.support.objects import gpu_nodes, pod

FAULTS = {
    "stopped": (signal.SIGTERM, 2),
    "killed": (signal.SIGKILL, 20),
    "paused": (signal.SIGSTOP, 20),
}
LEADING = [name for name in SERVICES if import_module(f"services.{name}.service").SERVICE.leads]


async def wait_leading(bus, name, process):
    async with asyncio.timeout(120):
        while True:
            with suppress(BusError):
                health = await bus.ask(health_of(name), HealthRequest(), timeout=0.25)
                if health.in_step and f"_{process.pid}_" in health.replica:
                    return
            await asyncio.sleep(0.02)


async def time_takeover(bus, name, leader, standby, fault):
    await asyncio.to_thread(standby.start)
    started = time.monotonic()
    leader.send(fault)
    if fault is signal.SIGKILL:
        leader.kill()  # As its supervisor would, which leaves no zombie.
    await wait_leading(bus, name, standby)
    seconds = time.monotonic() - started
    leader.kill()
    return seconds


async def measure(nats, pairs, names):
    figures = defaultdict(dict)
    async with Bus.connect(nats.url) as bus:
        for name, (leader, _) in pairs.items():
            leader.start(wait=False)
            await wait_leading(bus, name, leader)
        for name in names:
            leader, standby = pairs[name]
            for fault, (number, _) in FAULTS.items():
                figures[fault][name] = await time_takeover(bus, name, leader, standby, number)
                leader, standby = standby, leader
    return figures


@click.command(help=__doc__)
@report.count_option("--nodes", 1000)
@report.count_option("--pods", 2000)
@click.option("--only", type=click.Choice(LEADING), multiple=True, default=LEADING)
def main(nodes, pods, only):
    with ControlPlane(all_crds(), controllers=False, kubelet=False) as plane, ExitStack() as stack:
        names = [each["metadata"]["name"] for each in plane.client.create_all(gpu_nodes(nodes))]
        plane.client.create_all(pod(f"p-{i}", nodeName=names[i % nodes]) for i in range(pods))
        nats = NatsServer(plane.directory)
        pairs = {
            name: [Muster(plane.kubeconfig, plane.directory, [name], nats=nats.url) for _ in "ab"]
            for name in dict.fromkeys(["watcher", "allocator", "binder", *only])
        }
        for process in (nats, *(each for pair in pairs.values() for each in pair)):
            stack.callback(process.kill)
        nats.start()
        figures = asyncio.run(measure(nats, pairs, only))

    for fault, (_, target) in FAULTS.items():
        for name, seconds in figures[fault].items():
            report.show_target(f"Seconds after the {name} is {fault}", seconds, most=target)


if __name__ == "__main__":
    main()
