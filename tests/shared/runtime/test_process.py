"""What a replica does besides leading: probes, metrics, and failing loudly."""

import asyncio
import json

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from shared.bus import Bus, CallFailed
from shared.errors import MusterError
from shared.messages.health import HealthRequest, health_of
from shared.model.kinds import Kind
from shared.processes import free_port, is_listening
from shared.runtime import Service
from shared.runtime.nats_micro import MicroService
from shared.runtime.process import log_loop_error
from tests.support.in_process import running, subscribed, until


async def do_nothing(_ctx):
    pass


async def get(port, path):
    await until(lambda: is_listening(port))
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as reply:
        return reply.status, await reply.text()


async def test_a_replica_that_is_not_synced_is_alive_but_not_ready(nats):
    port = free_port()
    async with running(Service("lonely", [Kind.PODS], False, do_nothing), nats.url, http_port=port):
        assert await get(port, "/healthz") == (200, "ok\n")
        assert await get(port, "/readyz") == (503, "lonely: not synced\n")


async def test_one_port_can_speak_for_several_services(nats):
    port, front, back = free_port(), *(Service(n, (), False, do_nothing) for n in ("front", "back"))
    async with running(front, nats.url, http_port=port, covers=("front", "back")):
        status, text = await get(port, "/readyz")
        assert status == 503
        assert "back: not serving" in text
        async with running(back, nats.url):
            while (await get(port, "/readyz"))[0] != 200:
                await asyncio.sleep(0.01)
            _, text = await get(port, "/metrics")
    [leading] = [f for f in text_string_to_metric_families(text) if f.name == "muster_leading"]
    assert {sample.labels["service"] for sample in leading.samples} == {"front", "back"}


async def test_discovery_tells_what_a_replica_answers_and_how_often(nats):
    terms = []

    async def serve(ctx):
        terms.append(ctx)

    async with running(Service("found", (), False, serve), nats.url), Bus.connect(nats.url) as bus:
        await until(lambda: terms)
        await subscribed(terms[0].bus.connection.client)
        await bus.ask(health_of("found"), HealthRequest(), 30)
        with pytest.raises(CallFailed):
            await bus.ask(health_of("found"), [], 30)
        info, stats = [
            json.loads((await bus.connection.client.request(subject, timeout=30)).data)
            for subject in ("$SRV.INFO.muster-found", "$SRV.STATS.muster-found")
        ]
    assert [each["subject"] for each in info["endpoints"]] == ["muster.health.found"]
    assert [(each["num_requests"], each["num_errors"]) for each in stats["endpoints"]] == [(2, 1)]


async def test_a_replica_outlives_nats_dying_as_it_announces_itself(nats):
    async with Bus.connect(nats.url) as bus:
        nats.kill()
        await MicroService(bus.connection, "muster-early", "one").start()
        nats.start()
        await until(lambda: bus.connection.connected)
        reply = await bus.connection.client.request("$SRV.PING.muster-early", timeout=30)
    assert json.loads(reply.data)["metadata"] == {"replica": "one"}


async def test_a_background_task_that_fails_ends_the_replica(nats):
    async def fail():
        raise ZeroDivisionError

    async def serve(ctx):
        ctx.spawn(fail())

    with pytest.raises(ZeroDivisionError):
        async with running(Service("fragile", (), False, serve), nats.url) as replica:
            await asyncio.wait([replica])


async def test_a_port_that_is_taken_is_named(nats):
    service = Service("late", (), False, do_nothing)
    with pytest.raises(MusterError, match=f"cannot listen on 127.0.0.1:{nats.port}"):
        async with running(service, nats.url, http_port=nats.port) as replica:
            await asyncio.wait([replica])


async def test_only_a_broken_connection_is_kept_out_of_the_errors_of_the_loop(nats, caplog):
    loop, problem = asyncio.get_running_loop(), {"exception": RuntimeError("closed")}
    _, writer = await asyncio.open_connection("127.0.0.1", URL(nats.url).port)
    log_loop_error(loop, problem | {"message": "while open", "transport": writer.transport})
    writer.close()
    log_loop_error(loop, problem | {"message": "once closed", "transport": writer.transport})
    errors = [each.getMessage() for each in caplog.records if each.name == "asyncio"]
    assert [each.splitlines()[0] for each in errors] == ["while open"]
