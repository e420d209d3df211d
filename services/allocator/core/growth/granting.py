"""Answers the autoscaler: the size that each elastic job should have now."""

from collections.abc import Sequence

from services.allocator.core.books import Books
from services.allocator.core.growth.contender import Contender, read_contender
from services.allocator.core.growth.levelling import level
from services.allocator.core.growth.room import Room
from services.allocator.core.growth.waiters import Waiters
from services.allocator.core.holds import slots_for
from services.allocator.core.line import Line
from shared.messages.growth import Allowance, Cause, GrowthAnswer, GrowthRequest
from shared.model.amounts import summed
from shared.model.hold import Claimant, Hold, Purpose
from shared.model.pod import Pod

HOLD_SECONDS = 30.0


def grant_growth(
    books: Books, line: Line, request: GrowthRequest, now: float, *, more_to_come: bool = False
) -> GrowthAnswer:
    """Call it after a pass, so that the waiting gangs have had their turn.

    With `more_to_come`, only a job that can have all that it wants grows.
    """
    leaving = {pod.uid: pod for pod in books.leaving(now)}
    allowances, contenders = [], []
    for wish in request.wishes:
        if isinstance(found := read_contender(books, wish, leaving, now), str):
            allowances.append(Allowance(workload=wish.workload, size=wish.size, obstacle=found))
        else:
            contenders.append(found)
    if not contenders:
        return GrowthAnswer(allowances=tuple(allowances))
    _end_spent_holds(books, contenders)
    theirs = {pod.uid for each in contenders for pod in each.ending}
    counted = (pod for uid, pod in leaving.items() if uid not in theirs)

    room = Room(books, contenders, Waiters(books, line))
    growing: dict[Contender, tuple[list[Pod], str]] = {}
    with room.looking_ahead():
        level(room, contenders, summed(p.shape.requests for p in counted if room.is_counted(p)))
        is_ahead = bool(theirs) or any(each.given for each in contenders)
        for each in contenders:
            obstacle = each.obstacle or (room.why_no_step(each) if each.may_grow else "")
            if each.planned and each.size > each.wish.size:
                growing[each] = (list(each.planned), obstacle)
            else:
                allowances.append(_without_growth(each, obstacle, request.dry_run))
    planned = {each: pods for each, (pods, _) in growing.items()}
    ready = _in_present_room(room, planned) if is_ahead else planned
    for each, (pods, obstacle) in growing.items():
        size = len(each.kept) + len(pods)
        if request.dry_run:
            allowances.append(_unchanged(each, f"it would grow to {size}, which is only reported"))
        elif more_to_come and size < each.wish.most:
            allowances.append(_unchanged(each, "it is about to grow, and more room is coming free"))
        elif each in ready:
            allowances.append(_grown(books, each, ready[each], obstacle, now))
        else:
            why = f"it will grow to {size} once other elastic jobs' pods have ended"
            allowances.append(_unchanged(each, why))
    return GrowthAnswer(allowances=tuple(allowances), ask_again=more_to_come and bool(growing))


def _end_spent_holds(books: Books, contenders: Sequence[Contender]) -> None:
    """A job that has all its pods needs no earlier grant, such as one whose answer was lost."""
    steady = {each.workload.uid for each in contenders if not each.fixed}
    for held in books.holds:
        if held.hold.purpose is Purpose.GROWTH and held.hold.claimant.owner in steady:
            books.holds.end(held.hold.id)


def _in_present_room(room: Room, planned: dict[Contender, list[Pod]]) -> dict[Contender, list[Pod]]:
    """The jobs that can reach their planned sizes before any other pod has ended."""
    try:
        for each, pods in planned.items():
            room.grow_as(each, pods)
        late = {each: pods for each, pods in planned.items() if not each.planned}
        for each, pods in late.items():
            # Other nodes will do, but taking those that another job waits for would undo the plan.
            awaited = {pod.node for other in late if other is not each for pod in late[other]}
            room.grow(each, each.size + len(pods), never=awaited)
        return {each: list(each.planned) for each in planned if each.planned}
    finally:
        for each in planned:
            room.unplan(each)


def _unchanged(contender: Contender, obstacle: str) -> Allowance:
    wish, settled = contender.wish, not (contender.fixed or contender.waiting)
    return Allowance(workload=wish.workload, size=wish.size, obstacle=obstacle, settled=settled)


def _without_growth(contender: Contender, obstacle: str, dry_run: bool) -> Allowance:
    wish = contender.wish
    if contender.fixed or contender.size >= wish.size:
        return _unchanged(contender, obstacle)
    size = wish.bounds.at_most(contender.size)
    if dry_run:
        return _unchanged(contender, f"it would shrink to {size}, which is only reported")
    return Allowance(
        workload=wish.workload,
        size=size,
        cause=contender.cause,
        message=contender.message,
        obstacle=obstacle,
    )


def _grown(
    books: Books, contender: Contender, pods: list[Pod], obstacle: str, now: float
) -> Allowance:
    workload = contender.workload
    hold = Hold(
        id=books.new_id(now),
        purpose=Purpose.GROWTH,
        claimant=Claimant(namespace=workload.namespace, owner=workload.uid),
        slots=slots_for(pods, {pod.uid: pod.node for pod in pods}),
        expires=now + HOLD_SECONDS,
        queue=contender.gang.queue,
    )
    books.holds.add(hold)
    return Allowance(
        workload=workload.uid,
        size=len(contender.kept) + len(pods),
        cause=Cause.IDLE_ROOM,
        message="into idle room",
        hold=hold,
        obstacle=obstacle,
    )
