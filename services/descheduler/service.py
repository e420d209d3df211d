"""The descheduler service."""

from services.descheduler.core.defragment import Planner
from services.descheduler.core.policy.reading import read_policy
from services.descheduler.cycles import Cycles
from services.descheduler.defragmenting import Defragmenting
from services.descheduler.migrations import Migrations
from shared.messages.room import DEFRAGMENT, MOVE
from shared.model.kinds import Kind
from shared.placement import Cluster
from shared.runtime import Context, Service

_KINDS = (
    *Cluster.KINDS,
    Kind.VOLCANO_GROUPS,
    Kind.COSCHEDULING_GROUPS,
    Kind.QUEUES,
    Kind.PRIORITY_CLASSES,
    Kind.BUDGETS,
    Kind.WORKLOADS,
    Kind.MIGRATIONS,
    Kind.NODE_METRICS,
)


async def prepare(ctx: Context) -> None:
    """A bad policy stops a standby too, and not only once it leads."""
    read_policy(ctx.settings.descheduler)


async def serve(ctx: Context) -> None:
    planner = Planner(ctx.view.state, ctx.settings, ctx.scheduler_names)
    ctx.view.listen(planner.apply)
    if not ctx.shadow:
        migrations = Migrations(ctx, planner)
        ctx.view.listen(migrations.notice)
        ctx.spawn(migrations.run())
    if planner.policy.plugins:
        ctx.spawn(Cycles(ctx, planner).run())
    defragmenting = Defragmenting(ctx, planner)
    await ctx.bus.answer(DEFRAGMENT, defragmenting.propose)
    await ctx.bus.answer(MOVE, defragmenting.start)


SERVICE = Service(name="descheduler", kinds=_KINDS, leads=True, serve=serve, prepare=prepare)
