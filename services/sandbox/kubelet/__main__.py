"""Runs the stand-in kubelet: follows the bound pods, and serves their logs."""

import asyncio
import ssl
from pathlib import Path

import click
from aiohttp import web

from services.sandbox.client import Access
from services.sandbox.kubelet.api import Api
from services.sandbox.kubelet.pod import PodRun
from shared.processes import LOOPBACK


class Kubelet:
    def __init__(self, api: Api, run_commands: bool) -> None:
        self._api = api
        self._run_commands = run_commands
        self._runs: dict[str, PodRun] = {}

    async def follow_pods(self) -> None:
        async for pods, gone in self._api.bound_pods():
            for pod in pods:
                uid = pod["metadata"]["uid"]
                if uid in self._runs:
                    self._runs[uid].pod.update(pod)
                else:
                    self._runs[uid] = PodRun(pod, self._api, self._run_commands)
            for uid in gone & self._runs.keys():
                self._runs.pop(uid).abandon()

    async def serve_log(self, request: web.Request) -> web.StreamResponse:
        asked = request.match_info
        for run in self._runs.values():
            if (run.pod.namespace, run.pod.name) == (asked["namespace"], asked["pod"]):
                container = run.containers[asked["container"]]
                if container.started_at or container.exit_code is not None:
                    return await container.log.serve(request)
        raise web.HTTPBadRequest(text=f"container {asked['container']} is waiting to start")


async def _serve(kubeconfig: Path, port: int, tls: ssl.SSLContext, run_commands: bool) -> None:
    kubelet = Kubelet(Api(Access.read(kubeconfig)), run_commands)
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", kubelet.serve_log)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
    await kubelet.follow_pods()


@click.command()
@click.option("--kubeconfig", type=Path, required=True)
@click.option("--port", type=int, required=True)
@click.option("--certificate", required=True)
@click.option("--key", required=True)
@click.option("--run-commands", is_flag=True)
def main(kubeconfig: Path, port: int, certificate: str, key: str, run_commands: bool) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    asyncio.run(_serve(kubeconfig, port, tls, run_commands))


if __name__ == "__main__":
    main()
