"""The autoscaler service."""

from services.autoscaler.scaling import Scaler
from services.autoscaler.training import TrainingJobs
from shared.model.kinds import Kind
from shared.runtime import Context, Service


async def serve(ctx: Context) -> None:
    if not ctx.shadow:
        ctx.spawn(TrainingJobs(ctx).run())
    await Scaler(ctx).run()


SERVICE = Service(
    name="autoscaler",
    kinds=(Kind.WORKLOADS, Kind.TRAINING_JOBS, Kind.VOLCANO_GROUPS),
    leads=True,
    serve=serve,
)
