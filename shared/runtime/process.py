"""Runs one service as this process."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack
from typing import Any

import structlog
import tenacity
import uvloop
from aiohttp import web
from prometheus_client import Gauge, disable_created_metrics

from shared.bus import Bus, View
from shared.errors import MusterError
from shared.kube import EventRecorder, Fault, Forbidden, Kube, KubeError
from shared.model.accelerators import set_extra_accelerators
from shared.runtime.heap import keep_trimming
from shared.runtime.nats_micro import MicroService
from shared.runtime.probes import serving_http
from shared.runtime.replica import Replica
from shared.runtime.service import Context, Options, Service
from shared.runtime.settings_file import SettingsFile
from shared.runtime.tasks import Tasks
from shared.telemetry.logs import configure_logs
from shared.telemetry.tracing import tracing

FIRST_CONTACT_SECONDS = 2.0
# Records are not tracked by the collector, so Python's defaults would only waste time. The first
# number bounds the garbage that libraries' reference cycles leave; the last keeps full passes rare.
GC_THRESHOLDS = (5000, 10, 100)

SYNCED = Gauge("muster_in_step", "1 while this replica's view can be trusted.")
LEADING = Gauge("muster_leading", "1 while this replica may act.")

log = structlog.get_logger()


def run(service: Service, options: Options) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit code.

    Raises MusterError for errors that a restart would not fix.
    """
    try:
        configure_logs(service.name)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        gc.freeze()
        gc.set_threshold(*GC_THRESHOLDS)
        gc.enable()
        with tracing(service.name):
            uvloop.run(_until_signalled(service, options))
    except MusterError:
        raise
    except Forbidden as error:
        raise MusterError(f"the {service.name} lacks a permission: {error}") from error
    except Exception:
        log.exception("crashed")
        return 1
    return 0


async def _until_signalled(service: Service, options: Options) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(log_loop_error)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await serve(service, options, stop)


def log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop takes a TLS connection that breaks in mid-read for a bug. Its request just fails."""
    transport = context.get("transport")
    if isinstance(context.get("exception"), RuntimeError) and transport and transport.is_closing():
        log.debug("a connection broke", cause=str(context["exception"]))
    else:
        loop.default_exception_handler(context)


async def serve(service: Service, options: Options, stop: asyncio.Event) -> None:
    """Run a replica until `stop` is set. Raises the first failure of any of its tasks."""
    failures: list[BaseException] = []

    def fail(error: BaseException) -> None:
        failures.append(error)
        stop.set()

    async def live() -> None:
        replica = Replica(service, options.shadow, fail)
        async with AsyncExitStack() as stack:
            ctx = await _connect(service, options, replica, stack, Tasks(fail))
            if service.prepare:
                await service.prepare(ctx)
            if options.http_port is not None:
                await stack.enter_async_context(serving_http(service.name, ctx, options))
            await stack.enter_async_context(ctx.view.following())
            ctx.spawn(_fail_once_closed(ctx.bus))
            ctx.spawn(ctx.settings_file.follow())
            ctx.spawn(keep_trimming())
            if service.warm_up:
                await service.warm_up(ctx)
            await replica.run(ctx)

    async with Tasks(fail) as process:
        process.spawn(live())
        await stop.wait()
    if failures:
        raise failures[0]


async def _connect(
    service: Service, options: Options, replica: Replica, stack: AsyncExitStack, tasks: Tasks
) -> Context:
    settings_file = SettingsFile(options.config)
    set_extra_accelerators(settings_file.current.accelerators.resources)
    name = f"muster-{service.name}"
    kube = await stack.enter_async_context(
        Kube.connect(options.kubeconfig, name, replica.guard_write)
    )
    if service.leads:
        await _check_api_server(kube)
    bus = await stack.enter_async_context(Bus.connect(options.nats, name))
    await MicroService(bus.connection, name, replica.name).start()
    ctx = Context(
        settings_file=settings_file,
        scheduler_names=frozenset(options.scheduler_names),
        shadow=options.shadow,
        bus=bus,
        kube=kube,
        events=EventRecorder(kube, name),
        view=View(bus, service.kinds),
        app=web.Application(),
        tasks=await stack.enter_async_context(tasks),
        is_leading=replica.is_leading,
    )
    SYNCED.set_function(lambda: ctx.ready)
    LEADING.set_function(replica.is_leading)
    return ctx


async def _check_api_server(kube: Kube) -> None:
    """Fail fast if the API server is unreachable at start, which usually means a wrong address."""
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, KubeError) and error.fault is Fault.RETRYABLE
        ),
        wait=tenacity.wait_fixed(0.5),
        stop=tenacity.stop_after_delay(FIRST_CONTACT_SECONDS),
        reraise=True,
    )
    try:
        await retrying(kube.transport.read, "/api")
    except KubeError as error:
        raise MusterError(str(error)) from error


async def _fail_once_closed(bus: Bus) -> None:
    await bus.connection.closed.wait()
    raise ConnectionError(
        f"NATS closed the connection for good: {bus.connection.client.last_error}"
    )
