"""The watcher as a service."""

from aiohttp import web

from services.watcher.publisher import Publisher
from services.watcher.watcher import Watcher
from shared.model.kinds import Kind
from shared.runtime import Context, Service

_WATCHER = web.AppKey("watcher", Watcher)


async def prepare(ctx: Context) -> None:
    watcher = ctx.app[_WATCHER] = Watcher(ctx)
    ctx.ready_checks.append(lambda: not watcher.broken)


async def warm_up(ctx: Context) -> None:
    await ctx.app[_WATCHER].wait_listed()


async def serve(ctx: Context) -> None:
    watcher = ctx.app[_WATCHER]
    # A standby's watches may lag behind the last leader's, and no service may see time run back.
    await watcher.catch_up(tuple(Kind), cached=True)
    await Publisher(ctx, watcher).run()


SERVICE = Service(
    name="watcher",
    kinds=(),
    leads=True,
    writes=False,
    serve=serve,
    prepare=prepare,
    warm_up=warm_up,
)
