"""Whether a gang fits, and where. None of these changes the cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shared.model.pod import Pod
from shared.placement.choosing import Chooser
from shared.placement.cluster import Cluster
from shared.placement.counting import most_that_fit
from shared.placement.demand import Cause, Demand, Misfit, Placement
from shared.placement.effort import STEPS_TO_FIT, STEPS_TO_IMPROVE, Effort
from shared.placement.explaining import lack_of_domain, lack_of_room
from shared.placement.filters import penalties
from shared.placement.network.reach import Reach
from shared.placement.problem import NO_SUBGROUP, Asking, Problem, Seat, answer_unasked
from shared.placement.searching import Search, arrange
from shared.placement.selecting import first_choice, other_choices

UNANSWERED = "the topology service did not answer, so the allocator chose the domain"
_MAX_FORESEEN_PODS = 256


def fits(cluster: Cluster, demand: Demand) -> bool:
    pods = first_choice(demand)
    if isinstance(pods, Misfit):
        return False
    if not pods:
        return True
    return (
        _first_that_fits(cluster, demand, Problem.of(cluster, demand, pods), Effort(STEPS_TO_FIT))
        is not None
    )


def fit(cluster: Cluster, demand: Demand) -> Placement | Misfit:
    return answer_unasked(_place(cluster, demand, Chooser(demand.gang, may_ask=False)))


def place(cluster: Cluster, demand: Demand) -> Asking[Placement | Misfit]:
    """As `fit`, but puts a choice among domains to the caller, who sends the reply or None.

    The cluster must not change while the question is out.
    """
    return _place(cluster, demand, Chooser(demand.gang, may_ask=True))


def _place(cluster: Cluster, demand: Demand, chooser: Chooser) -> Asking[Placement | Misfit]:
    pods = first_choice(demand)
    if isinstance(pods, Misfit):
        return pods
    if not pods:
        return Placement(nodes={})
    first, effort = Problem.of(cluster, demand, pods), Effort(STEPS_TO_FIT)
    if (fitting := _first_that_fits(cluster, demand, first, effort)) is None:
        return _misfit(cluster, demand, first, effort)
    problem, found = fitting
    wish = _wish(demand, problem)
    for preferred in _preferred_forms(cluster, demand, problem):
        if seats := (yield from arrange(preferred, wish, chooser, Effort(STEPS_TO_IMPROVE))):
            return _placement(preferred, seats, chooser)
    return _placement(problem, found, chooser)


def _first_that_fits(
    cluster: Cluster, demand: Demand, first: Problem, effort: Effort
) -> tuple[Problem, list[Seat]] | None:
    """With an arrangement, if it took a search to know."""
    if (seats := _proof(first, effort)) is not None:
        return first, seats
    if first.size < len(demand.pods) and not first.reach.refusal() and _has_variety(demand):
        for pods in other_choices(cluster, demand, effort):
            problem = Problem.of(cluster, demand, pods)
            if (seats := _proof(problem, effort)) is not None:
                return problem, seats
    return None


def _proof(problem: Problem, effort: Effort) -> list[Seat] | None:
    if problem.refusal():
        return None
    if problem.countable:
        return [] if most_that_fit(problem, problem.slots[0]) >= problem.size else None
    if any(s.sum() < len(c.pods) for s, c in zip(problem.slots, problem.cohorts, strict=True)):
        return None
    return Search(problem).any_arrangement(effort)


def _has_variety(demand: Demand) -> bool:
    """Whether other pods could fare better than the first. Labels matter only to rules."""
    shape = demand.pods[0].shape
    return bool(demand.subgroups) or any(
        pod.shape != shape or pod.claims or pod.labels != demand.pods[0].labels
        for pod in demand.pods
    )


def _wish(demand: Demand, problem: Problem) -> int:
    """A gang's surplus will want to be near, so its domain is chosen for them too."""
    alike = demand.pods[-1].shape == problem.cohorts[0].shape
    return len(demand.pods) if alike else problem.size


def _preferred_forms(cluster: Cluster, demand: Demand, problem: Problem) -> Iterator[Problem]:
    """The problem with its preferences made requirements, and at last as it is."""
    pods = [pod for cohort in problem.cohorts for pod in cohort.pods]
    if not demand.topology and any(
        not spread.required for cohort in problem.cohorts for spread in cohort.shape.spread
    ):
        yield _with_penalties(Problem.of(cluster, demand, pods, soft_spread=True), demand)
    _with_penalties(problem, demand)
    if not problem.table.tree.flat:
        if roomy := _with_room_for_surplus(cluster, demand, problem):
            yield roomy
        if not (demand.topology or problem.countable) and (liked := _on_liked_nodes(problem)):
            yield liked
    yield problem


def _with_penalties(problem: Problem, demand: Demand) -> Problem:
    for cohort in problem.cohorts:
        cohort.penalties = penalties(problem.table, cohort.shape, demand.node_groups)
    return problem


def _with_room_for_surplus(cluster: Cluster, demand: Demand, problem: Problem) -> Problem | None:
    """Keeps a mixed gang's minimum to the domain that its surplus would fit too."""
    counted = problem.countable and _wish(demand, problem) == len(demand.pods)
    if counted or demand.survivors or not problem.size < len(demand.pods) <= _MAX_FORESEEN_PODS:
        return None
    whole = Problem.of(cluster, demand, demand.pods)
    chooser, effort = Chooser(demand.gang, may_ask=False), Effort(STEPS_TO_IMPROVE)
    if whole.refusal() or not demand.topology:
        return None
    if not (seats := answer_unasked(arrange(whole, whole.size, chooser, effort))):
        return None
    tree = problem.table.tree
    inside = problem.table.named(tree.nodes[tree.span(tree.above([row for _, row, _ in seats]))])
    cohorts = [replace(cohort, open=cohort.open & inside) for cohort in problem.cohorts]
    return replace(problem, cohorts=cohorts, _slots=None)


def _on_liked_nodes(problem: Problem) -> Problem | None:
    if all(cohort.penalties is None for cohort in problem.cohorts):
        return None
    cohorts = []
    for cohort, slots in zip(problem.cohorts, problem.slots, strict=True):
        if cohort.penalties is not None:
            liked = cohort.penalties == cohort.penalties[slots > 0].min()
            if slots[liked].sum() >= len(cohort.pods):
                cohort = replace(cohort, open=cohort.open & liked)
        cohorts.append(cohort)
    return replace(problem, cohorts=cohorts, _slots=None)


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
    limited = [
        r for r in (problem.reach, *(s.reach for s in problem.subgroups)) if r.limit is not None
    ]
    unlimited = replace(problem, reach=Reach(problem.table.tree, None, ()), subgroups=[])
    if not limited or _proof(unlimited, Effort(STEPS_TO_IMPROVE)) is None:
        return Misfit(cause=Cause.RESOURCES, message=lack_of_room(problem, demand))
    cause, message = Cause.TOPOLOGY, lack_of_domain(problem)
    usable = sum(problem.slots[1:], problem.slots[0]) > 0
    if broken := next(filter(None, (reach.broken_hypernodes(usable) for reach in limited)), ""):
        with cluster.emptied():
            cause = cause if fits(cluster, demand) else Cause.INVALID_TOPOLOGY
    return Misfit(cause=cause, message=message + broken)
