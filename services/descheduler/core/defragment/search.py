"""A depth-first search, with bounds, for the fewest moves and then the least lost work.

Each pod without a place either takes free room, or takes the place of movable pods, which then
need places in their turn. Effort is counted in steps, never in time, so that the same state gives
the same plan.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from services.descheduler.core.defragment.mobility import Mobility, Unit
from services.descheduler.core.defragment.sequence import in_steps
from services.descheduler.core.defragment.stock import Clearing, Stock
from services.descheduler.core.rehearsal import Rehearsal
from services.descheduler.core.sizes import Mask, seats_in, size_of
from services.descheduler.core.survey import Survey
from shared.gangs.gang import subgroup_of
from shared.messages.room import DefragmentRequest, ProposedMove
from shared.model.pod import Pod
from shared.placement import eligible, enclosures, fit, fits
from shared.placement.demand import Demand, Placement

_EFFORT = 600  # steps back, in all
_EFFORT_TO_IMPROVE = 150  # steps back after a plan is found
_DOMAINS_TRIED = 4
_HOMES_TRIED = 3
_LONGEST_CHAIN = 2  # pods that move only to make way for other moved pods

Cost = tuple[float, float]  # moves, then lost work


class Plan(NamedTuple):
    cost: Cost
    units: tuple[Unit, ...]
    moves: tuple[ProposedMove, ...]


class _Enclose(NamedTuple):
    """Choose one network domain for a subgroup."""

    demand: Demand
    allowed: Mask


class _Seat(NamedTuple):
    """Find room for pods of one shape."""

    pods: tuple[Pod, ...]
    allowed: Mask
    origins: tuple[str, ...] = ()  # the nodes of the moved pods that this makes way for


class _Rehouse(NamedTuple):
    unit: Unit
    origins: tuple[str, ...]


_Task = _Enclose | _Seat | _Rehouse


class _Branch(NamedTuple):
    tasks: tuple[_Task, ...]
    units: tuple[Unit, ...] = ()
    floor: Cost = (0, 0)  # what it will cost at least


class Search:
    def __init__(
        self, survey: Survey, rehearsal: Rehearsal, mobility: Mobility, request: DefragmentRequest
    ) -> None:
        self._survey, self._rehearsal, self._mobility = survey, rehearsal, mobility
        self._cluster = cluster = rehearsal.cluster
        self._demand = request.demand
        self._leaving = [pod for uid in request.leaving if (pod := cluster.charged(uid))]
        taken = cluster.free.copy()
        rehearsal.remove(self._leaving)
        # Only the waiting gang may count on this room: a moved pod must not have to wait.
        self._not_yet_free = cluster.free - taken
        self._stock = Stock(cluster, mobility)
        self._largest_node = cluster.allocatable.max(axis=0, initial=1)
        self._best: Plan | None = None
        self._effort = 0

    def run(self) -> Plan | None:
        if (demand := self._minimum()) is None:
            return None
        domains = self._domains(demand, np.ones(len(self._cluster.names), np.bool_))
        for allowed in domains:
            self._effort = (_EFFORT_TO_IMPROVE if self._best else _EFFORT) // len(domains)
            self._explore(_Branch(self._tasks(demand, allowed)))
        return self._best

    def _minimum(self) -> Demand | None:
        """The demand without its surplus pods."""
        if len(self._demand.pods) <= self._demand.count:
            return self._demand
        with self._cluster.emptied():
            placement = fit(self._cluster, self._demand)
        if not isinstance(placement, Placement):
            return None
        pods = tuple(pod for pod in self._demand.pods if pod.uid in placement.nodes)
        return replace(self._demand, pods=pods)

    def _explore(self, root: _Branch) -> None:
        start = self._rehearsal.mark()
        stack = [(start, root.floor, self._branches(root))]
        while stack and self._effort > 0:
            mark, floor, branches = stack[-1]
            self._rehearsal.roll_back(mark)
            branch = next(branches, None) if self._could_win(floor) else None
            if branch is None:
                self._effort -= self._could_win(floor)
                stack.pop()
            elif branch.tasks:
                stack.append((self._rehearsal.mark(), branch.floor, self._branches(branch)))
            else:
                self._effort -= 1
                self._consider(branch.units)
        self._rehearsal.roll_back(start)

    def _could_win(self, cost: Cost) -> bool:
        return self._best is None or cost < self._best.cost

    def _cost(self, units: tuple[Unit, ...]) -> Cost:
        pods = [pod for unit in units for pod in unit]
        return len(pods), self._stock.lost(pods)

    def _consider(self, units: tuple[Unit, ...]) -> None:
        if not units or not self._could_win(cost := self._cost(units)):
            return
        nodes = self._rehearsal.destinations()
        with self._rehearsal.from_the_start():
            moves = in_steps(self._rehearsal, units, nodes)
            self._rehearsal.remove(self._leaving)
            if moves and fits(self._cluster, self._demand):
                self._best = Plan(cost, units, moves)
                self._effort = min(self._effort, _EFFORT_TO_IMPROVE) - len(moves)

    def _branches(self, branch: _Branch) -> Iterator[_Branch]:
        """Each way to do the first task. The rehearsal is rolled back between them."""
        task, rest = branch.tasks[0], branch._replace(tasks=branch.tasks[1:])
        if isinstance(task, _Rehouse):
            yield from self._rehouse(task, rest)
        elif isinstance(task, _Enclose):
            for allowed in self._domains(task.demand, task.allowed):
                yield rest._replace(tasks=(*self._tasks(task.demand, allowed), *rest.tasks))
        elif len(waiting := self._take_free_room(task.pods, task.allowed)) < len(task.pods):
            yield _before(rest, *([task._replace(pods=waiting)] if waiting else []))
        else:
            yield from self._make_room(task, rest)

    def _tasks(self, demand: Demand, allowed: Mask) -> tuple[_Task, ...]:
        """The most confined first: subgroups with limits of their own, then the largest pods."""
        subgroups, loose = defaultdict(list), []
        for pod in demand.pods:
            found = subgroup_of(demand.subgroups, pod)
            if found and found[0].topology and found[0].topology.hard:
                subgroups[demand.subgroups.index(found[0]), found[1]].append(pod)
            else:
                loose.append(pod)
        tasks: list[_Task] = []
        for (number, values), pods in subgroups.items():
            policy = demand.subgroups[number]
            survivors = tuple(
                pod
                for pod in demand.survivors
                if subgroup_of(demand.subgroups, pod) == (policy, values)
            )
            part = replace(demand, pods=tuple(pods), count=len(pods), survivors=survivors)
            tasks.append(_Enclose(replace(part, topology=policy.topology, subgroups=()), allowed))
        for same in self._by_shape(loose):
            tasks.append(_Seat(same, allowed & eligible(self._cluster, demand, same[0])))
        return tuple(tasks)

    def _by_shape(self, pods: list[Pod] | tuple[Pod, ...]) -> list[tuple[Pod, ...]]:
        groups: list[list[Pod]] = []
        for pod in pods:
            for group in groups:
                if (group[0].shape, group[0].claims) == (pod.shape, pod.claims):
                    group.append(pod)
                    break
            else:
                groups.append([pod])
        return sorted(map(tuple, groups), key=lambda group: -self._share(group[0]))

    def _share(self, pod: Pod) -> float:
        """How much of the largest node the pod takes."""
        return float((size_of(self._cluster, pod) / self._largest_node).max())

    def _domains(self, demand: Demand, allowed: Mask) -> list[Mask]:
        """The network domains in which the demand's largest pods look cheapest to seat."""
        cluster, pods = self._cluster, self._by_shape(demand.pods)[0]
        size, usable = size_of(cluster, pods[0]), allowed & eligible(cluster, demand, pods[0])
        free = seats_in(cluster.free, size) * usable
        gain = seats_in(self._stock.reachable(()), size) * usable - free
        estimate, priced = self._stock.estimate(size, usable), []
        for rows in enclosures(cluster, demand):
            short = max(len(pods) - int(free[rows].sum()), 0)
            if short <= gain[rows].sum():
                seats = np.repeat(estimate[rows], np.minimum(gain[rows], short))
                priced.append((float(np.sort(seats)[:short].sum()), rows))
        priced.sort(key=lambda each: each[0])
        everywhere = np.arange(len(allowed))
        return [allowed & np.isin(everywhere, rows) for _, rows in priced[:_DOMAINS_TRIED]]

    def _take_free_room(self, pods: tuple[Pod, ...], allowed: Mask) -> tuple[Pod, ...]:
        """Seats pods in the tightest holes, and returns those that found none."""
        seats = seats_in(self._cluster.free, size_of(self._cluster, pods[0])) * allowed
        rows, seated = np.flatnonzero(seats), 0
        for row in rows[np.argsort(seats[rows], kind="stable")].tolist():
            for pod in pods[seated : seated + seats[row]]:
                if self._rehearsal.try_put(pod, self._cluster.names[row]):
                    break
                seated += 1
            if seated == len(pods):
                break
        return pods[seated:]

    def _make_room(self, task: _Seat, rest: _Branch) -> Iterator[_Branch]:
        moved = {pod.uid for unit in rest.units for pod in unit}
        size, wanted = size_of(self._cluster, task.pods[0]), len(task.pods)

        def price(clearing: Clearing) -> Cost:
            seats = min(clearing.seats, wanted)
            return clearing.moves / seats, clearing.lost / seats

        clearings = sorted(self._stock.clearings(size, task.allowed, moved), key=price)
        moves_a_seat = min((len(each.pods) / each.seats for each in clearings), default=0)
        moves, lost = self._cost(rest.units)
        mark = self._rehearsal.mark()
        for clearing in clearings:
            if not self._could_win((moves + clearing.moves, lost + clearing.lost)):
                continue
            if not (units := self._mobility.units(clearing.pods, rest.units)):
                continue
            self._rehearsal.remove(pod for unit in units for pod in unit)
            waiting = self._take_free_room(task.pods, task.allowed)
            all_units = (*rest.units, *units)
            spent = self._cost(all_units)
            floor = max(rest.floor, (spent[0] + int(moves_a_seat * len(waiting)), spent[1]))
            if len(waiting) < wanted and self._could_win(floor):
                units.sort(key=lambda unit: -self._share(unit[0]))
                tasks: list[_Task] = [_Rehouse(unit, task.origins) for unit in units]
                tasks += [task._replace(pods=waiting)] if waiting else []
                yield _Branch((*tasks, *rest.tasks), all_units, floor)
            else:
                self._effort -= 1
            self._rehearsal.roll_back(mark)

    def _rehouse(self, task: _Rehouse, rest: _Branch) -> Iterator[_Branch]:
        demand = self._survey.demand_elsewhere(task.unit)
        never = demand.never_nodes | self._too_late_for(task)
        for _ in range(_HOMES_TRIED):
            placement = fit(self._cluster, replace(demand, never_nodes=never))
            if not isinstance(placement, Placement):
                break
            pods = {pod.uid: pod for pod in task.unit}
            for uid, node in placement.nodes.items():
                self._rehearsal.put(pods[uid], node)
            yield rest
            never |= {node}
        confined = len(task.unit) > 1 or demand.subgroups
        if not confined and len(task.origins) < _LONGEST_CHAIN:
            pod = task.unit[0]
            allowed = eligible(self._cluster, demand, pod) & ~self._not_yet_free.any(axis=1)
            if demand.topology and demand.survivors:
                rows = np.concatenate([np.empty(0, np.intp), *enclosures(self._cluster, demand)])
                allowed &= np.isin(np.arange(len(allowed)), rows)
            yield from self._make_room(_Seat(task.unit, allowed, (*task.origins, pod.node)), rest)

    def _too_late_for(self, task: _Rehouse) -> set[str]:
        """Nodes whose room for the unit would come only from pods that go after it."""
        cluster = self._cluster
        size = np.max([size_of(cluster, pod) for pod in task.unit], axis=0)
        late = {
            node
            for node in task.origins
            if not seats_in(self._stock.free_at_start[[cluster.row[node]]], size)[0]
        }
        if self._leaving:
            rows = np.flatnonzero(self._not_yet_free.any(axis=1))
            seats = seats_in(cluster.free[rows] - self._not_yet_free[rows], size)
            late.update(cluster.names[row] for row in rows[seats == 0].tolist())
        return late


def _before(branch: _Branch, *tasks: _Task) -> _Branch:
    return branch._replace(tasks=(*tasks, *branch.tasks))
