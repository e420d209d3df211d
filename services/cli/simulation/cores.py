"""The services' own cores, wired to a simulated cluster in place of the bus and the binder."""

import math
from functools import cached_property

from services.allocator.core.actions import Action, AskForMoves, Bind, Clear, Mark
from services.allocator.core.allocator import Allocator
from services.allocator.core.growth.granting import grant_growth
from services.allocator.core.offline import decide
from services.autoscaler.core.autoscaler import Autoscaler
from services.autoscaler.core.changes import Change
from services.cli.simulation.world import World
from services.descheduler.core.defragment import Planner
from shared.messages.plan import BindOutcome, EvictionOutcome, Verdict
from shared.messages.room import MoveOrder
from shared.model import names
from shared.settings import Settings


class Cores:
    """Every message is answered, and every write succeeds, in no time."""

    def __init__(self, world: World, settings: Settings, schedulers: frozenset[str]) -> None:
        self._world, self._settings, self._schedulers = world, settings, schedulers
        self.allocator = Allocator(world.state, settings, schedulers)
        self.autoscaler = Autoscaler(world.state, settings, schedulers)
        self._moving: list[MoveOrder] = []
        world.listeners += [self.allocator.apply, self.autoscaler.apply]

    @property
    def next_wake(self) -> float:
        now = self._world.now
        times = (self.allocator.next_wake(now, now), self.autoscaler.next_wake(now))
        return min((time for time in times if time is not None), default=math.inf)

    def settle(self) -> None:
        """Lets the services work until none has anything left to do at this moment."""
        while self._allocate() or self._move() or self._scale():
            pass
        self._world.pace()

    @cached_property
    def _planner(self) -> Planner:
        """Made when it is first asked, so that a run without moves does not keep its books."""
        planner = Planner(self._world.state, self._settings, self._schedulers)
        self._world.listeners.append(planner.apply)
        return planner

    def _allocate(self) -> bool:
        actions = decide(self.allocator, self._world.now)
        # The pass counted its binds as made, and may have chosen one of their pods to go.
        for action in sorted(actions, key=lambda action: not isinstance(action, Bind)):
            self._carry_out(action)
        return bool(actions)

    def _carry_out(self, action: Action) -> None:
        world = self._world
        match action:
            case Bind(plan=plan):
                for binding in plan.bindings:
                    world.bind(binding.pod, binding.node, binding.annotations)
                self.allocator.bound(BindOutcome(id=plan.id, verdict=Verdict.BOUND), world.now)
            case Clear():
                self._clear(action)
            case Mark():
                world.annotate(action.target, action.annotations)
            case AskForMoves():
                proposal = self._planner.propose(action.request, world.now)
                self.allocator.remedies.moves.answered(action.gang, proposal, world.now)

    def _clear(self, action: Clear) -> None:
        world, hold, orders = self._world, action.hold, self.allocator.remedies.orders
        world.annotate(action.keeper, {names.HOLD: hold.annotation()})
        if action.shrinks:
            try:
                changes = self.autoscaler.shrink(action.shrinks, world.now)
            except ValueError as refusal:
                orders.cannot_shrink(hold.id, str(refusal), world.now)
                return
            self._write(changes)
        if action.moves:
            self._moving.append(action.moves)
        if plan := action.evictions:
            for eviction in plan.evictions:
                world.evict(eviction.pod, counted_as="evictions")
            orders.evicted(hold.id, EvictionOutcome(id=plan.id, evicted=hold.victims), world.now)

    def _move(self) -> bool:
        """Evicts the pods of each plan's next step, once those of the step before have gone."""
        world, books = self._world, self.allocator.books
        self._moving = [order for order in self._moving if books.holds.get(order.hold)]
        before = world.changes
        for order in self._moving:
            left = [(move, pod) for move in order.moves if (pod := books.gangs.pod(move.pod.uid))]
            step = min((move.step for move, _ in left), default=0)
            for move, pod in left:
                if move.step == step:
                    self._planner.history.note_move(pod, world.now)
                    world.evict(move.pod, counted_as="moves")
        return world.changes != before

    def _scale(self) -> bool:
        autoscaler, now = self.autoscaler, self._world.now
        changes = autoscaler.upkeep(now)
        if not changes and (request := autoscaler.request(now)):
            answer = grant_growth(self.allocator.books, self.allocator.line, request, now)
            changes = autoscaler.take(request, answer, now)
        self._write(changes)
        return bool(changes)

    def _write(self, changes: list[Change]) -> None:
        for change in changes:
            if change.resize:
                self._world.resize(change.workload.ref, change.resize.size, change.annotations)
            else:
                self._world.annotate(change.workload.ref, change.annotations)
