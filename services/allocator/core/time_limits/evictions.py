"""Evictions that an administrator's rule demands, and that are repeated until they succeed."""

from collections.abc import Sequence

from services.allocator.core.actions import NOT_NEEDED, Action, BookedNodes, Release
from services.allocator.core.cache.cache import Cache
from shared.gangs.gang import Gang
from shared.messages.decision import Decision, Verb
from shared.messages.plan import Eviction, EvictionOutcome, EvictionPlan
from shared.model.pod import Pod

RETRY_SECONDS = 30.0


class ForcedEvictions:
    """Callers watch the gangs, and ask again whenever one has changed."""

    def __init__(self, cache: Cache, *, shadow: bool) -> None:
        self._cache, self._shadow = cache, shadow
        self._under_way: dict[str, tuple[str, Sequence[Pod]]] = {}  # gang and pods, by plan
        self._retry_at: dict[str, float] = {}  # by gang
        self.refusals: dict[str, str] = {}  # why its last eviction was refused, by gang

    def evict(
        self,
        gang: Gang,
        pods: Sequence[Pod],
        reason: str,
        cause: str,
        now: float,
        to_clear: BookedNodes | None = None,
    ) -> list[Action]:
        """Requeue or evict the pods, unless a bind or the pause after a refusal must end first."""
        cache = self._cache
        is_binding = any(pod.uid in cache.assumed for pod in pods)
        if self._shadow or is_binding or now < self._retry_at.get(gang.key, now):
            return []
        message = f"Gang {gang.title} {cause}"
        evictions = tuple(Eviction(pod=pod.ref, reason=reason, message=message) for pod in pods)
        plan = EvictionPlan(id=cache.new_id(now), evictions=evictions)
        self._under_way[plan.id] = (gang.key, pods)
        cache.assume_evicted(pods)
        actions: list[Action] = [Release(gang=gang.key, evictions=plan, to_clear=to_clear)]
        if gang.key not in self.refusals:
            actions += [Decision(time=now, gang=gang.key, action=Verb.EVICT, message=f"it {cause}")]
        return actions

    def is_under_way(self, plan_id: str) -> bool:
        return plan_id in self._under_way

    def answered(self, outcome: EvictionOutcome, now: float) -> None:
        key, pods = self._under_way.pop(outcome.id)
        evicted, cache = set(outcome.evicted), self._cache
        cache.forget_evictions(staying := [pod.uid for pod in pods if pod.uid not in evicted])
        if staying and outcome.reason != NOT_NEEDED:
            self.refusals[key], self._retry_at[key] = outcome.reason, now + RETRY_SECONDS
            cache.timers.call_at(now + RETRY_SECONDS, cache.gangs.notify, key)
            cache.timers.call_at(now + 2 * RETRY_SECONDS, self._forget, key, now + RETRY_SECONDS)
        else:
            self._forget(key, self._retry_at.get(key))

    def _forget(self, key: str, retry_at: float | None) -> None:
        if retry_at is not None and self._retry_at.get(key) == retry_at:
            del self._retry_at[key], self.refusals[key]
