"""The answer to `muster try`: the job is submitted to the copy, whose next pass shows its fate."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from services.allocator.core.actions import AskForMoves
from services.allocator.core.allocator import Allocator
from services.allocator.core.books import Books
from services.allocator.insight.advice import advise
from services.allocator.insight.census import Census
from services.allocator.insight.forecast import Forecast
from services.allocator.insight.inquiry import Inquiry
from services.allocator.insight.submission import Submission
from shared.gangs.gang import Gang
from shared.messages.insight import Displaced, GangState, Outcome, Prospect, TryReply, TryRequest
from shared.model.amounts import gpus
from shared.model.hold import Hold
from shared.model.kinds import Kind
from shared.model.pod import Pod
from shared.model.record import Record
from shared.placement import needed_pods

GANGS_ADVISED = 10

_MOVES = "moving other work might also make room, which only a real submission is checked for"


def try_job(inquiry: Inquiry, request: TryRequest) -> TryReply:
    core, books, now = inquiry.core, inquiry.core.books, inquiry.now
    forecast = Forecast(inquiry)
    try:
        submission = Submission(books.state, request.manifests, request.namespace, now)
        pods = _made_ours(books, submission)
    except ValueError as error:
        return TryReply(time=now, error=str(error))
    forecast.settle()
    for kind, record in (*submission.objects, *((Kind.PODS, pod) for pod in pods)):
        _create(core, kind, record)
    keys = dict.fromkeys(books.gangs.key_of(pod.uid) or "" for pod in pods)
    if any(isinstance(each, AskForMoves) and each.gang in keys for each in forecast.settle()):
        submission.notes.append(_MOVES)

    census, prospects = Census(core, now), []
    for number, key in enumerate(keys):
        prospect = _prospect(books, census, books.gangs[key])
        if prospect.outcome is Outcome.WAITS and number < GANGS_ADVISED:
            advice = advise(inquiry, books.gangs[key])
            prospect = replace(prospect, changes=advice.changes, advice=advice.text)
        prospects.append(prospect)
        submission.notes += books.gangs[key].warnings
    estimates = forecast.estimates(keys)
    return TryReply(
        time=now,
        prospects=tuple(
            replace(each, gang=replace(each.gang, estimate=estimates[each.gang.key]))
            for each in prospects
        ),
        notes=tuple(dict.fromkeys(submission.notes)),
    )


def _made_ours(books: Books, submission: Submission) -> list[Pod]:
    scheduler = min(books.schedulers)
    for namespace in {pod.namespace for pod in submission.pods}:
        if not books.settings.scope.has_namespace(namespace):
            raise ValueError(f"Muster's settings leave out the namespace {namespace}")
    for other in sorted({pod.scheduler for pod in submission.pods} - books.schedulers):
        submission.notes.append(
            f"its schedulerName is {other}, and was tried as if it were {scheduler}"
        )
    return [replace(pod, scheduler=scheduler) for pod in submission.pods]


def _create(core: Allocator, kind: Kind, record: Record) -> None:
    table = core.books.state.table(kind)
    old, table[record.key] = table.get(record.key), record
    core.apply(kind, old, record)


def _prospect(books: Books, census: Census, gang: Gang) -> Prospect:
    summary = census.gang(gang)
    if summary.state is GangState.RUNNING:
        nodes = Counter(pod.node for pod in gang.bound)
        return Prospect(gang=summary, outcome=Outcome.STARTS, nodes=dict(sorted(nodes.items())))
    held = books.holds.for_start(gang.key)
    if not held or not (displaced := tuple(_displaced(books, held.hold))):
        return Prospect(gang=summary, outcome=Outcome.WAITS)
    # The gang's own slots come first. Any further ones stand for a controller's choice of pods.
    seats = [slot.node for slot in held.hold.slots for _ in range(slot.count)]
    nodes = Counter(seats[: len(needed_pods(gang.demand()))])
    summary = replace(summary, domain=books.cluster.tree.common(nodes).name)
    return Prospect(gang=summary, outcome=Outcome.DISPLACES, nodes=dict(nodes), displaced=displaced)


def _displaced(books: Books, hold: Hold) -> Iterator[Displaced]:
    going: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for shrink in hold.shrinks:
        pods = [
            pod for pod in books.gangs.owned_by(shrink.workload.uid) if books.is_doomed(pod.uid)
        ]
        for pod in pods:
            going[books.gangs.key_of(pod.uid) or "", "shrunk"].append(pod)
    for uid in hold.victims:
        if victim := books.gangs.pod(uid):
            going[books.gangs.key_of(uid) or "", "evicted"].append(victim)
    for (key, how), pods in going.items():
        gang = books.gangs[key]
        count = sum(gpus(pod.shape.requests) for pod in pods)
        yield Displaced(gang=gang.title, queue=gang.queue, how=how, pods=len(pods), gpus=count)
