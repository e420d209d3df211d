"""Whether a gang fits, and where. None of these changes the cluster."""

from collections.abc import Sequence
from dataclasses import replace

from shared.model.pod import Pod
from shared.placement.choosing import Chooser
from shared.placement.cluster import Cluster
from shared.placement.cohorts import are_plainly_alike
from shared.placement.demand import Cause, Demand, Misfit, Placement
from shared.placement.effort import STEPS_TO_FIT, STEPS_TO_IMPROVE, Effort
from shared.placement.explaining import lack_of_domain, lack_of_room
from shared.placement.network.reach import Reach
from shared.placement.preferring import add_penalties, stricter_forms, wish_of
from shared.placement.problem import NO_SUBGROUP, Asking, Problem, Seat, answer_unasked
from shared.placement.searching import Search, arrange, closest
from shared.placement.selecting import first_choice, other_choices

UNANSWERED = "the topology service did not answer, so the allocator chose the domain"


def fits(cluster: Cluster, demand: Demand) -> bool:
    pods = first_choice(demand)
    if isinstance(pods, Misfit):
        return False
    if not pods:
        return True
    first = Problem.of(cluster, demand, pods)
    return _first_that_fits(cluster, demand, first, Effort(STEPS_TO_FIT)) is not None


def fit(cluster: Cluster, demand: Demand) -> Placement | Misfit:
    return answer_unasked(_place(cluster, demand, Chooser()))


def place(cluster: Cluster, demand: Demand) -> Asking[Placement | Misfit]:
    """As `fit`, but puts a choice among domains to the caller, who sends the reply or None.

    The cluster must not change while the question is out.
    """
    return _place(cluster, demand, Chooser(demand.gang))


def _place(cluster: Cluster, demand: Demand, chooser: Chooser) -> Asking[Placement | Misfit]:
    pods = first_choice(demand)
    if isinstance(pods, Misfit):
        return pods
    if not pods:
        return Placement(nodes={})
    first, effort = Problem.of(cluster, demand, pods), Effort(STEPS_TO_FIT)
    # Most gangs whose slots add up do fit, and their best arrangement is its own proof.
    hasty = not (first.coupled or first.subgroups or first.refusal()) and first.slots_add_up()
    if hasty and (placement := (yield from _best(cluster, demand, first, chooser))):
        return placement
    if (fitting := _first_that_fits(cluster, demand, first, effort)) is None:
        return _misfit(cluster, demand, first, effort)
    problem, found = fitting
    if hasty and problem is first:
        return _placement(problem, found, chooser)
    best = yield from _best(cluster, demand, problem, chooser)
    return best or _placement(problem, found, chooser)


def _best(
    cluster: Cluster, demand: Demand, problem: Problem, chooser: Chooser
) -> Asking[Placement | None]:
    """The closest and best-liked placement that a short search finds."""
    add_penalties(problem, demand)
    wish = wish_of(demand, problem)
    for stricter in stricter_forms(cluster, demand, problem):
        if seats := (yield from arrange(stricter, wish, chooser, Effort(STEPS_TO_IMPROVE))):
            return _placement(stricter, seats, chooser)
    seats = yield from closest(problem, wish, chooser)
    return _placement(problem, seats, chooser) if seats else None


def _first_that_fits(
    cluster: Cluster, demand: Demand, first: Problem, effort: Effort
) -> tuple[Problem, list[Seat]] | None:
    """The first choice of pods that fits, with its `_proof`."""
    if (seats := _proof(first, demand, effort)) is not None:
        return first, seats
    if first.size == len(demand.pods) or first.reach.refusal():
        return None
    if demand.subgroups or not are_plainly_alike(cluster, demand.pods):
        for pods in other_choices(cluster, demand, effort):
            problem = Problem.of(cluster, demand, pods)
            if (seats := _proof(problem, demand, effort)) is not None:
                return problem, seats
    return None


def _proof(problem: Problem, demand: Demand, effort: Effort) -> list[Seat] | None:
    """Any arrangement, or an empty one where counting shows that there is one."""
    if problem.refusal() or not problem.slots_add_up():
        return None
    if problem.countable:
        return []
    return Search(add_penalties(problem, demand)).any_arrangement(effort)


def _placement(problem: Problem, seats: list[Seat], chooser: Chooser) -> Placement:
    tree = problem.table.tree
    rows = [row for _, row, _ in seats]
    pods = problem.cohorts[0].pods if problem.countable else _by_rank(problem, seats)
    nodes = {pod.uid: tree.nodes[row] for pod, row in zip(pods, rows, strict=True)}
    if tree.flat:
        return Placement(nodes=nodes)
    domain = tree.domains[tree.above(rows + problem.reach.survivor_rows)]
    note = UNANSWERED if chooser.unanswered else ""
    return Placement(nodes=nodes, domain=domain.name, tier=domain.tier, note=note)


def _by_rank(problem: Problem, seats: list[Seat]) -> Sequence[Pod]:
    """The pod for each seat: like pods take their seats rack by rack, from the leader's."""
    home = problem.table.tree.home[[row for _, row, _ in seats]].tolist()
    leading = min(rack for rack, seat in zip(home, seats, strict=True) if seat[0] == 0)
    waiting = {(index, NO_SUBGROUP): iter(c.pods) for index, c in enumerate(problem.cohorts)}
    for number, subgroup in enumerate(problem.subgroups):
        waiting.update({(index, number): iter(pods) for index, pods in subgroup.members.items()})
    order = sorted(range(len(seats)), key=lambda seat: (home[seat] != leading, seats[seat][1]))
    pods = {seat: next(waiting[seats[seat][0], seats[seat][2]]) for seat in order}
    return [pods[seat] for seat in range(len(seats))]


def _misfit(cluster: Cluster, demand: Demand, problem: Problem, effort: Effort) -> Misfit:
    if refusal := problem.refusal():
        return refusal
    if effort.exhausted:
        message = (
            f"the search for a way to fit its {problem.size} pods together reached its limit "
            f"of {STEPS_TO_FIT} steps, so one may exist; more free room would shorten it"
        )
        return Misfit(cause=Cause.SEARCH_BOUND, message=message)
    reaches = (problem.reach, *(subgroup.reach for subgroup in problem.subgroups))
    limited = [reach for reach in reaches if reach.limit is not None]
    if not limited or not _may_fit_unlimited(problem, demand):
        return Misfit(cause=Cause.RESOURCES, message=lack_of_room(problem, demand))
    cause, message = Cause.TOPOLOGY, lack_of_domain(problem)
    if cluster.tree.left_out:
        usable = sum(problem.slots[1:], problem.slots[0]) > 0
        if broken := next(filter(None, (each.broken_hypernodes(usable) for each in limited)), ""):
            message += broken
            with cluster.emptied():
                cause = cause if fits(cluster, demand) else Cause.INVALID_TOPOLOGY
    return Misfit(cause=cause, message=message)


def _may_fit_unlimited(problem: Problem, demand: Demand) -> bool:
    if problem.countable:
        return bool(problem.slots[0].sum() >= problem.size)
    unlimited = replace(problem, reach=Reach(problem.table.tree, None, ()), subgroups=[])
    effort = Effort(STEPS_TO_IMPROVE)
    return _proof(unlimited, demand, effort) is not None or effort.exhausted
