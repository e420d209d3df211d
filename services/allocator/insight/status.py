"""The answer to `muster status`, and to the console's page."""

from msgspec.structs import replace

from services.allocator.insight.census import Census, elastic_jobs
from services.allocator.insight.floor import Floor
from services.allocator.insight.forecast import Forecast
from services.allocator.insight.inquiry import Inquiry
from shared.gangs.gang import Gang
from shared.messages.insight import Status, StatusRequest
from shared.model.amounts import gpus


def status(inquiry: Inquiry, request: StatusRequest) -> Status:
    core, now = inquiry.core, inquiry.now
    census, floor = Census(core, now), Floor(core.books)
    waiting, running = census.waiting, census.running
    if request.namespace:
        waiting = [gang for gang in waiting if gang.namespace == request.namespace]
        running = [gang for gang in running if gang.namespace == request.namespace]
    present = Status(
        time=now,
        room=floor.room(),
        waiting_count=len(waiting),
        running_count=len(running),
        waiting=tuple(map(census.gang, waiting[: request.limit])),
        running=tuple(map(census.gang, sorted(running, key=_largest_first)[: request.limit])),
        queues=tuple(census.queues().values()),
        domains=floor.domains(),
        elastic=tuple(elastic_jobs(core.books, request.namespace)),
        nodes=floor.nodes(census.running) if request.nodes else (),
    )
    estimates = Forecast(inquiry).estimates(gang.key for gang in present.waiting)
    return replace(
        present, waiting=tuple(replace(g, estimate=estimates[g.key]) for g in present.waiting)
    )


def _largest_first(gang: Gang) -> tuple[int, str]:
    return -sum(gpus(pod.shape.requests) for pod in gang.bound), gang.key
