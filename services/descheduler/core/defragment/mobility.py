"""Which pods one plan may move, which must move together, and what that costs."""

from collections import Counter
from collections.abc import Collection, Sequence

from services.descheduler.core.history import History
from services.descheduler.core.movable import (
    CRITICAL_PRIORITY,
    can_spare,
    marked_pods,
    opts_in,
    why_fixed,
    why_not_replaced,
)
from services.descheduler.core.policy.caps import Caps, Tally
from services.descheduler.core.survey import Survey
from shared.gangs.gang import Gang
from shared.messages.room import DefragmentRequest
from shared.model.budgets import Budgets
from shared.model.group import PodGroup
from shared.model.pod import Pod
from shared.model.work import checkpoint_of, work_lost

# Pods that are evicted at once: a single one, or all of a gang.
Unit = tuple[Pod, ...]


class Mobility:
    """Only pods that opt in ever move. Restraints, such as budgets, can be lifted to name them."""

    def __init__(
        self, survey: Survey, history: History, caps: Caps, request: DefragmentRequest, now: float
    ) -> None:
        self._survey, self._history, self._caps, self._now = survey, history, caps, now
        self._restrained = True
        self._has_refused = self.hit_max_moves = False
        # Pods that others take away count against their gangs' surplus.
        self._spoken_for = {*request.leaving, *request.pinned, *history.moving}
        self._spoken_for.update(pod.uid for pod in request.demand.survivors)
        self._as_whole: dict[str, tuple[Unit, float] | None] = {}  # by gang
        self._lost: dict[str, float] = {}
        self._willing = {pod.uid: pod for pod in marked_pods(survey) if self._is_willing(pod)}
        spent = Budgets(budget for budget in survey.state.budgets.values() if not budget.allowed)
        self.pods = [pod for pod in self._willing.values() if self._may_go(pod, spent)]

    def lift_restraints(self) -> bool:
        """Whether they had ruled anything out."""
        self._restrained, self.pods = False, list(self._willing.values())
        return self._has_refused

    def least_unit(self, pod: Pod) -> tuple[Unit, float]:
        """The fewest pods that move if this one does, if they can, and the work that they lose."""
        if (gang := self._survey.gang_of(pod)) is None:
            return (pod,), self._loss(pod, None)
        if gang.key not in self._as_whole:
            has_surplus = can_spare(gang, {gang.bound[-1].uid}) or can_spare(gang, {pod.uid})
            whole = self._whole(gang) or ()
            self._as_whole[gang.key] = None if has_surplus else (whole, self.work_lost(whole))
        return self._as_whole[gang.key] or ((pod,), self._loss(pod, gang.group))

    def _loss(self, pod: Pod, group: PodGroup | None) -> float:
        checkpoint = max(checkpoint_of(pod) or 0.0, checkpoint_of(group) or 0.0)
        return work_lost(pod, checkpoint, self._now)

    def work_lost(self, pods: Collection[Pod]) -> float:
        for pod in pods:
            if pod.uid not in self._lost:
                self._lost[pod.uid] = self._loss(pod, self._survey.group_of(pod))
        return sum(self._lost[pod.uid] for pod in pods)

    def units(self, pods: Collection[Pod], earlier: Sequence[Unit]) -> list[Unit] | None:
        """How the pods move, after the earlier units. None if they may not."""
        moved = {pod.uid for unit in earlier for pod in unit}
        going = self._spoken_for | moved | {pod.uid for pod in pods}
        units: list[Unit] = []
        for pod in pods:
            gang = self._survey.gang_of(pod)
            if gang is None or can_spare(gang, going):
                units.append((pod,))
            elif not self._whole(gang) or any(each.uid in moved for each in gang.bound):
                return None
            elif gang.bound not in units:
                units.append(gang.bound)
        if len(moved) + sum(map(len, units)) > self._survey.settings.descheduler.max_moves:
            self.hit_max_moves = True
            return None
        if self._restrained and self.restraint([*earlier, *units], len(earlier)):
            self._has_refused = True
            return None
        return units

    def restraint(self, units: Sequence[Unit], checked: int = 0) -> str:
        """What forbids these moves. So many of the first units are known to be allowed."""
        pods = [pod for unit in units for pod in unit]
        evictions = Counter(pod.owner.uid for pod in pods if pod.owner)
        for unit in units[checked:]:
            # Units wait for each other's replacements, so each need only fit a budget alone.
            if budget := self._survey.budgets.blocking(unit):
                return f"disruption budget {budget.key} does not let {unit[0].key} move"
            for pod in unit:
                count = evictions[pod.owner.uid] if pod.owner else 1
                if why := self._why_stays(pod, count):
                    return f"{pod.key} cannot move: {why}"
        return Tally(self._caps).why_not(pods)

    def _whole(self, gang: Gang) -> Unit | None:
        willing = not gang.missing and all(pod.uid in self._willing for pod in gang.bound)
        return gang.bound if willing else None

    def _is_willing(self, pod: Pod) -> bool:
        survey = self._survey
        return (
            pod.owner is not None
            and pod.takes_room
            and survey.schedules(pod)
            and opts_in(survey, pod)
            and pod.uid not in self._spoken_for
            and pod.priority < CRITICAL_PRIORITY
            and pod.node in survey.state.nodes
            and survey.in_scope(pod)
            and not (pod.problem or why_fixed(pod))
        )

    def _may_go(self, pod: Pod, spent: Budgets) -> bool:
        if self._why_stays(pod, 1) or (spent.covering(pod) and spent.blocking([pod])):
            self._has_refused = True
            return False
        return True

    def _why_stays(self, pod: Pod, evictions: int) -> str:
        return why_not_replaced(self._survey, pod, evictions) or self._history.why_resting(
            pod, self._now
        )
